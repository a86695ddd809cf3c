"""The answers of `torch.cuda` under `anygpu run --cuda-as-ocl`."""

import functools
import os
import sys
import types
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from anygpu._torch import hooks, ocl
from anygpu._torch.cuda_names import is_script, renaming

_TENSOR_TYPES = "BFloat16 Bool Byte Char Double Float Half Int Long Short"


def _device_count() -> int:
    """A process has one device, and libraries spread a model over all that they are told of."""
    return ocl.device_count() if "LOCAL_RANK" in os.environ else min(ocl.device_count(), 1)


def _properties(device: Any = None) -> Any:
    """Compute capability 0.0 keeps libraries from their own CUDA kernels."""
    return types.SimpleNamespace(
        name=ocl.get_device_name(),
        total_memory=ocl.mem_get_info()[1],
        multi_processor_count=ocl.compute_units(),
        major=0,
        minor=0,
        is_integrated=0,
        is_multi_gpu_board=0,
    )


_ANSWERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(ocl, name) for name in ocl.__all__ if name != "device"},
    "_lazy_init": ocl.init,
    "device_count": _device_count,
    "get_device_capability": lambda device=None: (0, 0),
    "get_device_properties": _properties,
    "is_bf16_supported": lambda including_emulation=True: True,
    "is_current_stream_capturing": lambda: False,
    "is_tf32_supported": lambda: False,
    "max_memory_cached": ocl.max_memory_reserved,
    "memory_cached": ocl.memory_reserved,
    # The figures that we lack count the splits and retries of CUDA's allocator.
    "memory_stats": lambda device=None: defaultdict(int, ocl.memory_stats()),
    "reset_max_memory_allocated": ocl.reset_peak_memory_stats,
    "reset_max_memory_cached": ocl.reset_peak_memory_stats,
    # We share no memory between processes, keep no running totals, and reserve none ahead.
    "ipc_collect": lambda: None,
    "reset_accumulated_memory_stats": lambda device=None: None,
    "set_per_process_memory_fraction": lambda fraction, device=None: None,
}


def _answer_scripts(name: str, answer: Callable[..., Any]) -> None:
    theirs, ours = getattr(torch.cuda, name), renaming(answer)

    @functools.wraps(theirs)
    def either(*given: Any, **named: Any) -> Any:
        return (ours if is_script(sys._getframe(1)) else theirs)(*given, **named)

    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random):
        if hasattr(module, name):
            setattr(module, name, either)


class _TensorType(type):
    """`torch.cuda.FloatTensor` and its kin, made from the CPU's."""

    on_host: Any
    is_cuda = True

    def __call__(cls, *given: Any, **named: Any) -> Any:
        given = tuple(x.cpu() if isinstance(x, torch.Tensor) else x for x in given)
        return cls.on_host(*given).to(named.get("device") or hooks.NAME)

    def __instancecheck__(cls, value: Any) -> bool:
        is_ours = isinstance(value, torch.Tensor) and value.device.type == hooks.NAME
        return is_ours and value.dtype == cls.on_host.dtype


def _alias_tensor_types() -> None:
    kinds: dict[Any, Any] = {}
    for name in (f"{kind}Tensor" for kind in _TENSOR_TYPES.split()):
        on_host = getattr(torch, name)
        fields = {"on_host": on_host, "dtype": on_host.dtype, "__module__": "torch.cuda"}
        kind = _TensorType(name, (), fields)
        setattr(torch.cuda, name, kind)
        kinds |= {kind: on_host, f"torch.cuda.{name}": on_host, f"torch.ocl.{name}": on_host}
    convert, set_default = torch.Tensor.type, torch.set_default_tensor_type

    def to_type(tensor: Any, dtype: Any = None, *given: Any, **named: Any) -> Any:
        if dtype in kinds:
            return tensor.to(hooks.NAME, kinds[dtype].dtype)
        result = convert(tensor, dtype, *given, **named)
        is_named = dtype is None and is_script(sys._getframe(1))
        return result.replace(f".{hooks.NAME}.", ".cuda.") if is_named else result

    def set_default_tensor_type(kind: Any, /) -> None:
        set_default(kinds.get(kind, kind))
        torch.set_default_device(hooks.NAME if kind in kinds else None)

    torch.Tensor.type, torch.set_default_tensor_type = to_type, set_default_tensor_type


def install() -> None:
    for name, answer in _ANSWERS.items():
        _answer_scripts(name, answer)
    # These stay classes, since libraries derive from them and name them in annotations.
    torch.cuda.Stream.__new__ = lambda _kind, *_given, **_named: ocl.Stream()
    torch.cuda.Event.__new__ = lambda _kind, *given, **named: ocl.Event(*given, **named)
    torch.cuda.StreamContext.__init__ = lambda self, stream: setattr(self, "stream", None)
    torch.cuda.device.__init__ = lambda self, device: setattr(self, "idx", -1)
    _alias_tensor_types()
