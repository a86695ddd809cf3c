"""The answers of `torch.cuda` under `anygpu run --cuda-as-ocl`."""

import contextlib
import functools
import importlib
import os
import sys
import types
import uuid
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from anygpu._torch import cuda_graphs, hooks, ocl
from anygpu._torch.cuda_names import for_scripts, is_script, renaming

_TENSOR_TYPES = "BFloat16 Bool Byte Char Double Float Half Int Long Short"


def _device_count() -> int:
    """A process has one device, and libraries spread a model over all that they are told of."""
    return ocl.device_count() if "LOCAL_RANK" in os.environ else min(ocl.device_count(), 1)


def _properties(device: Any = None) -> Any:
    """Compute capability 0.0 keeps libraries from their own CUDA kernels. The sizes of groups and
    caches are for tuning such kernels, so they are those of any CUDA card."""
    name = ocl.get_device_name()
    return types.SimpleNamespace(
        name=name,
        gcnArchName=name,
        uuid=uuid.uuid5(uuid.NAMESPACE_OID, name),
        total_memory=ocl.mem_get_info()[1],
        multi_processor_count=ocl.compute_units(),
        major=0,
        minor=0,
        is_integrated=0,
        is_multi_gpu_board=0,
        warp_size=32,
        max_threads_per_multi_processor=1024,
        shared_memory_per_block=48 * 2**10,
        L2_cache_size=2**20,
    )


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *_given, **_named: answer


def _each(names: str, answer: Any) -> dict[str, Callable[..., Any]]:
    return {name: _always(answer) for name in names.split()}


# PyTorch's own code goes on to call CUDA if it is told that there is some.
_ONLY_FOR_SCRIPTS = ("_lazy_init", "device_count", "init", "is_available", "is_initialized")
_RUNTIME = "cudaProfilerStart cudaProfilerStop cudaHostRegister cudaHostUnregister"
_ANSWERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(ocl, name) for name in ocl.__all__ if name != "device"},
    "_lazy_init": ocl.init,
    "cudart": _always(types.SimpleNamespace(**_each(_RUNTIME, 0))),
    "device_count": _device_count,
    "device_memory_used": ocl.memory_reserved,
    "get_device_capability": _always((0, 0)),
    "get_device_properties": _properties,
    "get_per_process_memory_fraction": _always(1.0),
    "get_stream_from_external": ocl.Stream,
    "graph": cuda_graphs.graph,
    "graph_pool_handle": cuda_graphs.pool_handle,
    "is_bf16_supported": _always(True),
    "is_current_stream_capturing": cuda_graphs.is_capturing,
    "make_graphed_callables": lambda callables, *_given, **_named: callables,
    "max_memory_cached": ocl.max_memory_reserved,
    "memory_cached": ocl.memory_reserved,
    # The figures that we lack count the splits and retries of CUDA's allocator.
    "memory_stats": lambda device=None: defaultdict(int, ocl.memory_stats()),
    "reset_max_memory_allocated": ocl.reset_peak_memory_stats,
    "reset_max_memory_cached": ocl.reset_peak_memory_stats,
    "use_mem_pool": _always(contextlib.nullcontext()),
    **_each("can_device_access_peer is_tf32_supported", False),
    # OpenCL has no sensors.
    **_each("clock_rate memory_usage power_draw temperature utilization get_sync_debug_mode", 0),
    # These steer or examine CUDA's allocator and driver.
    **_each(
        """_dump_snapshot _record_memory_history _sleep check_error ipc_collect
        reset_accumulated_memory_stats set_per_process_memory_fraction set_sync_debug_mode""",
        None,
    ),
}


def _answer(name: str, answer: Callable[..., Any]) -> None:
    modules = torch.cuda, torch.cuda.memory, torch.cuda.random, torch.cuda.graphs
    for module in (one for one in modules if hasattr(one, name)):
        theirs, ours = getattr(module, name), renaming(answer)
        if name in _ONLY_FOR_SCRIPTS:
            ours = for_scripts(ours, theirs)
        setattr(module, name, functools.wraps(theirs)(ours))


class _EventType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch.Event)


def _alias_classes() -> None:
    """These stay classes, since libraries derive from them and name them in annotations."""
    ocl.Stream.cuda_stream, ocl.Stream.priority_range = 0, staticmethod(_always((0, 0)))
    event = _EventType("Event", (ocl.Event,), {})
    for module in (torch.cuda, torch.cuda.streams):
        module.Stream, module.ExternalStream, module.Event = ocl.Stream, ocl.Stream, event
    torch.cuda.CUDAGraph = torch.cuda.graphs.CUDAGraph = cuda_graphs.CUDAGraph
    torch.cuda.MemPool = type("MemPool", (), {"__init__": _always(None), "id": (0, 0)})
    torch.cuda.StreamContext.__init__ = lambda self, stream: setattr(self, "stream", None)
    torch.cuda.device.__init__ = lambda self, device: setattr(self, "idx", -1)


def _answer_for_nvidias_libraries() -> None:
    """No profiler of theirs listens, no FFT has a plan, and attention chooses its own kernels."""
    vars(torch.cuda.nvtx).update(_each("mark range_end range_pop range_push range_start", 0))
    vars(torch.cuda.profiler).update(_each("start stop", None))
    plans = types.SimpleNamespace(size=0, max_size=0, clear=_always(None))
    type(torch.backends.cuda.cufft_plan_cache).__getitem__ = _always(plans)
    kernels = "can_use_cudnn_attention can_use_efficient_attention can_use_flash_attention"
    vars(torch.backends.cuda).update(_each(kernels, False))
    for module in (torch.cuda.amp, torch.cuda.amp.common):
        module.amp_definitely_not_available = lambda: not ocl.is_available()
    # A build for the CPU would deny them.
    torch.backends.cuda.is_built = for_scripts(_always(True), torch.backends.cuda.is_built)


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


def _new_on_the_default_device(kind: type, *given: Any, **named: Any) -> Any:
    """`torch.Tensor([1, 2])` follows the default type, where it ignores the default device."""
    tensor = torch.Tensor.__base__.__new__(kind, *given, **named)
    is_new = kind is torch.Tensor and not named and not any(map(torch.is_tensor, given))
    return tensor.to(torch.get_default_device()) if is_new else tensor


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
        if isinstance(dtype, torch.dtype):  # torch 2.11 cannot compile `convert`.
            return tensor.to(dtype, *given, **named)
        if dtype in kinds:
            return tensor.to(hooks.NAME, kinds[dtype].dtype)
        result = convert(tensor, dtype, *given, **named)
        is_named = dtype is None and is_script(sys._getframe(1))
        return result.replace(f".{hooks.NAME}.", ".cuda.") if is_named else result

    def set_default_tensor_type(kind: Any, /) -> None:
        set_default(kinds.get(kind, kind))
        torch.set_default_device(hooks.NAME if kind in kinds else None)
        if kind in kinds:
            importlib.import_module("torch._dynamo")  # Its import insists on PyTorch's own.
            torch.Tensor.__new__ = _new_on_the_default_device

    torch.Tensor.type, torch.set_default_tensor_type = to_type, set_default_tensor_type


def install() -> None:
    for name, answer in _ANSWERS.items():
        _answer(name, answer)
    _alias_classes()
    _alias_tensor_types()
    _answer_for_nvidias_libraries()
