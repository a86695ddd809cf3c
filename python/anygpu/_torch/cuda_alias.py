"""`anygpu run --cuda-as-ocl`: what a script asks of "cuda", it gets of "ocl"."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from anygpu._torch import hooks, ocl


def _renamed(value: Any) -> Any:
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device(hooks.NAME, value.index)
    if isinstance(value, str) and value.partition(":")[0] == "cuda":
        return hooks.NAME + value.removeprefix("cuda")
    return value


def _is_torch(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "torch"


class _Renaming(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        named = {name: _renamed(value) for name, value in (kwargs or {}).items()}
        return function(*map(_renamed, args), **named)


def _renaming(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def renaming(*given: Any, **named: Any) -> Any:
        return function(*map(_renamed, given), **{n: _renamed(v) for n, v in named.items()})

    return renaming


def _for_scripts(name: str, ours: Callable[..., Any]) -> None:
    """PyTorch's own code must go on seeing that there is no CUDA."""
    theirs, renaming = getattr(torch.cuda, name), _renaming(ours)

    @functools.wraps(theirs)
    def either(*given: Any, **named: Any) -> Any:
        return (theirs if _is_torch(sys._getframe(1)) else renaming)(*given, **named)

    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random):
        if hasattr(module, name):
            setattr(module, name, either)


def _event(enable_timing: bool = False, *_given: Any, **_named: Any) -> Any:
    return torch.Event(hooks.NAME, enable_timing=enable_timing)


def _properties(device: Any = None) -> Any:
    return types.SimpleNamespace(
        name=ocl.get_device_name(), total_memory=ocl.mem_get_info()[1], major=0, minor=0
    )


def _to_device(tensor: Any, device: Any = None, *_rest: Any, **options: Any) -> Any:
    index = device if isinstance(device, int | None) else torch.device(device).index
    return tensor.to(torch.device(hooks.NAME, index), **options)


def _set_autocast_for_both() -> None:
    """CUDA's autocast follows ours and ours CUDA's, so every way of asking has the same answer."""

    def for_both(setter: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(setter)
        def set_both(*given: Any, **named: Any) -> None:
            kind = named.pop("device_type", None)
            *kinds, value = *given, *named.values()
            kind = kind or (kinds[0] if kinds else "cuda")
            for one in ("cuda", hooks.NAME) if _renamed(kind) == hooks.NAME else (kind,):
                setter(one, value)

        return set_both

    torch.set_autocast_enabled = for_both(torch.set_autocast_enabled)
    torch.set_autocast_dtype = for_both(torch.set_autocast_dtype)
    torch.set_autocast_gpu_dtype = functools.partial(torch.set_autocast_dtype, "cuda")


def _registering_ours(register: Callable[..., Any]) -> Callable[..., Any]:
    """`register` gives an op that a script defines its rule for autocast."""

    @functools.wraps(register)
    def either(op: Any, device_type: str, cast_inputs: Any, **named: Any) -> Any:
        if _renamed(device_type) != hooks.NAME:
            return register(op, device_type, cast_inputs, **named)
        from anygpu._torch import autocast

        return autocast.cast_inputs_of(hooks.overload_of(op), cast_inputs)

    return either


def _alias_autocast() -> None:
    _set_autocast_for_both()
    torch.autocast.__init__ = _renaming(torch.autocast.__init__)
    hooks.cast_custom_inputs_with(_renamed)
    for owner in (torch.library, torch.library.CustomOpDef):
        owner.register_autocast = _registering_ours(owner.register_autocast)
    scale = _renaming(torch.amp.GradScaler.__init__)
    torch.amp.GradScaler.__init__ = lambda self, device="cuda", *given, **named: scale(
        self, device, *given, **named
    )


def _alias_random_numbers() -> None:
    torch.cuda.default_generators = ocl.default_generators
    torch.Generator.__new__ = _renaming(torch.Generator.__new__)
    fork = torch.random.fork_rng

    @functools.wraps(fork)
    def fork_rng(*given: Any, device_type: str | None = None, **named: Any) -> Any:
        return fork(*given, device_type=_renamed(device_type or "cuda"), **named)

    torch.random.fork_rng = fork_rng


def install() -> None:
    for name in set(ocl.__all__) - {"device"}:
        _for_scripts(name, getattr(ocl, name))
    _for_scripts("get_device_properties", _properties)
    _for_scripts("get_device_capability", lambda device=None: (0, 0))
    _for_scripts("is_bf16_supported", lambda including_emulation=True: True)
    _for_scripts("Event", _event)
    torch.Tensor.cuda = _to_device
    _alias_autocast()
    _alias_random_numbers()
    restore = torch.serialization.default_restore_location
    torch.serialization.default_restore_location = _renaming(restore)
    _Renaming().__enter__()
