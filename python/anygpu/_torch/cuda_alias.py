"""`anygpu run --cuda-as-ocl`: what a script asks of "cuda", it gets of "ocl"."""

import ctypes
import functools
import logging
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import torch

from anygpu._torch import cuda_module, hooks, ocl
from anygpu._torch.cuda_names import NAMES_OF_DEVICES, is_script, renamed, renaming

_TP_STR = 70  # In Python's stable ABI.
_WITH_FAST_PATHS = ("torch.nn.modules.activation", "torch.nn.modules.transformer")


class _Renaming(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Every call of PyTorch's comes through here, even `x.shape`, and few name a device.
        if kwargs:
            named = {name: renamed(value) for name, value in kwargs.items()}
            return function(*map(renamed, args), **named)
        for value in args:
            if isinstance(value, NAMES_OF_DEVICES):
                return function(*map(renamed, args))
        return function(*args)


def _rename_everywhere() -> None:
    """A mode belongs to one thread, and is off inside the call that starts a backward pass."""
    start = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def start_renaming(thread: threading.Thread) -> None:
        with _Renaming():
            start(thread)

    threading.Thread._bootstrap_inner = start_renaming  # type: ignore[attr-defined]
    hooks.around_backward = _Renaming
    _Renaming().__enter__()


def _keep_fast_paths() -> None:
    """Attention and the encoder leave theirs under any mode, and then give other values where a
    batch is padded. Only they are told that there is none."""
    overrides = torch.overrides
    has_function = overrides.has_torch_function

    def has_another(tensors: Any) -> bool:
        if not isinstance(overrides._get_current_function_mode(), _Renaming):
            return bool(has_function(tensors))
        with overrides._pop_mode_temporarily():
            return bool(has_function(tensors))

    class Overrides(types.ModuleType):
        @property
        def has_torch_function(self) -> Any:
            asker = sys._getframe(1).f_globals.get("__name__")
            return has_another if asker in _WITH_FAST_PATHS else has_function

    overrides.__class__ = Overrides


def _to_device(tensor: Any, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    index = device if isinstance(device, int | None) else torch.device(device).index
    return tensor.to(torch.device(hooks.NAME, index), **options)


def _replace_str(kind: type, method: Callable[[Any], str]) -> None:
    """Of a class that is written in C. `str` reads a slot, which must be that of a Python class."""
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_int)(
        ("PyType_GetSlot", ctypes.pythonapi)
    )
    words = (ctypes.c_size_t * 32).from_address(id(kind))
    hooks.replace_attribute(kind, "__str__", method)
    in_python = type("InPython", (), {"__str__": method})
    words[list(words).index(get_slot(kind, _TP_STR))] = get_slot(in_python, _TP_STR)


def _pose_as_cuda() -> None:
    """Libraries test a device's type or its text before they use it. `repr` tells the truth."""
    true_type, true_text = torch.device.type.__get__, torch.device.__str__

    def text(device: Any) -> str:
        name: str = true_text(device)
        return name.replace(hooks.NAME, "cuda") if is_script(sys._getframe(1)) else name

    class DeviceType:
        """No `property`, which `torch.compile` would trace."""

        def __get__(self, device: Any, _owner: Any = None) -> Any:
            kind = self if device is None else true_type(device)
            return "cuda" if kind == hooks.NAME and is_script(sys._getframe(1)) else kind

    def is_cuda(tensor: Any) -> bool:
        kind = true_type(tensor.device)
        return bool(kind == "cuda" or (kind == hooks.NAME and is_script(sys._getframe(1))))

    hooks.replace_attribute(torch.device, "type", DeviceType())
    _replace_str(torch.device, text)
    torch.Tensor.is_cuda = torch.UntypedStorage.is_cuda = property(is_cuda)
    torch.Tensor.cuda = _to_device


def _set_autocast_for_both() -> None:
    """CUDA's autocast follows ours and ours CUDA's, so every way of asking has the same answer."""

    def for_both(setter: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(setter)
        def set_both(*given: Any, **named: Any) -> None:
            kind = named.pop("device_type", None)
            *kinds, value = *given, *named.values()
            kind = kind or (kinds[0] if kinds else "cuda")
            for one in ("cuda", hooks.NAME) if renamed(kind) == hooks.NAME else (kind,):
                setter(one, value)

        return set_both

    torch.set_autocast_enabled = for_both(torch.set_autocast_enabled)
    torch.set_autocast_dtype = for_both(torch.set_autocast_dtype)
    torch.set_autocast_gpu_dtype = functools.partial(torch.set_autocast_dtype, "cuda")


def _registering_ours(register: Callable[..., Any]) -> Callable[..., Any]:
    """`register` gives an op that a script defines its rule for autocast."""

    @functools.wraps(register)
    def either(op: Any, device_type: str, cast_inputs: Any, **named: Any) -> Any:
        if renamed(device_type) != hooks.NAME:
            return register(op, device_type, cast_inputs, **named)
        from anygpu._torch import autocast

        return autocast.cast_inputs_of(hooks.overload_of(op), cast_inputs)

    return either


def _alias_autocast() -> None:
    _set_autocast_for_both()
    torch.autocast.__init__ = renaming(torch.autocast.__init__)
    hooks.cast_custom_inputs_with(renamed)
    for owner in (torch.library, torch.library.CustomOpDef):
        owner.register_autocast = _registering_ours(owner.register_autocast)
    scale = renaming(torch.amp.GradScaler.__init__)
    torch.amp.GradScaler.__init__ = lambda self, device="cuda", *given, **named: scale(
        self, device, *given, **named
    )


def _alias_random_numbers() -> None:
    torch.cuda.default_generators = ocl.default_generators
    torch.Generator.__new__ = renaming(torch.Generator.__new__)
    fork = torch.random.fork_rng

    @functools.wraps(fork)
    def fork_rng(*given: Any, device_type: str | None = None, **named: Any) -> Any:
        return fork(*given, device_type=renamed(device_type or "cuda"), **named)

    torch.random.fork_rng = fork_rng


def _alias_nccl() -> None:
    """NCCL is CUDA's, and gloo serves our device."""
    start = torch.distributed.init_process_group

    @functools.wraps(start)
    def init_process_group(backend: Any = None, *given: Any, **named: Any) -> None:
        if backend is None or "nccl" in backend.lower():
            backend, named = "gloo", named | {"device_id": None}
        start(backend, *given, **named)

    torch.distributed.init_process_group = init_process_group


def install() -> None:
    # It comes with PyTorch, and libraries that find it launch its kernels on what is CUDA's.
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
    logging.getLogger("torch.utils.flop_counter").addFilter(lambda x: "triton" not in str(x.msg))
    cuda_module.install()
    _pose_as_cuda()
    _alias_autocast()
    _alias_random_numbers()
    if torch.distributed.is_available():
        _alias_nccl()
    restore = torch.serialization.default_restore_location
    torch.serialization.default_restore_location = renaming(restore)
    _rename_everywhere()
    _keep_fast_paths()
