"""`torch.ocl`: what `torch.cuda` is to CUDA."""

import contextlib
import os
import signal
import threading
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from anygpu import _core
from anygpu._devices import announce
from anygpu._torch import hooks

__all__ = [
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_device_name",
    "get_rng_state",
    "get_rng_state_all",
    "init",
    "initial_seed",
    "is_available",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "stream",
    "synchronize",
]

_initialized = False
_number: int | None = None
_description: dict[str, Any] = {}
_lock = threading.RLock()


def device_count() -> int:
    """The devices that this process may choose one from."""
    try:
        return _core.device_count()
    except RuntimeError:
        return 0


def is_available() -> bool:
    return device_count() > 0


def is_initialized() -> bool:
    return _initialized


def _is_in_bad_fork() -> bool:
    return False


def set_device(device: Any) -> None:
    """Chooses the process's device, which is then `ocl:0` whatever its number."""
    global _number
    number = device if isinstance(device, int) else torch.device(device).index
    if number is None or number == _number or (number == 0 and _number is not None):
        return
    if not 0 <= number < _core.device_count():
        raise RuntimeError(f"there is no device ocl:{number}: see `anygpu devices`")
    if _number is not None:
        raise RuntimeError(
            f"this process uses ocl:{_number}, and can use only one device: call "
            f"torch.ocl.set_device({number}) first, or start a process for each with torchrun"
        )
    _number = number


def current_device() -> int:
    return 0


@contextlib.contextmanager
def device(_device: Any) -> Iterator[None]:
    yield


@contextlib.contextmanager
def _with_ctrl_c_put_off() -> Iterator[None]:
    handler, signals = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *given: signals.append(given))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if signals:
            handler(*signals[0])


def _lazy_init() -> None:
    """PyTorch calls this before the first tensor is made."""
    global _initialized, _number
    with _lock:
        if _initialized:
            return
        if _number is None:
            _number = int(os.environ.get("LOCAL_RANK", "0")) % _core.device_count()
        _description.update(_core.start_recorder(_number))
        announce(_description["name"], _description["platform"])
        with _with_ctrl_c_put_off():  # Neither imports nor registrations can be repeated.
            from anygpu._torch import registry

            registry.register_all()
            _initialized = True


init = _lazy_init


def get_device_name(device: Any = None) -> str:
    _lazy_init()
    return str(_description["name"])


def compute_units() -> int:
    _lazy_init()
    return int(_description["compute_units"])


def synchronize(device: Any = None) -> None:
    """Runs all that was recorded, and waits for it."""
    if _initialized:
        _core.flush()
        _core.finish()
        _core.check()


class Stream(torch.Stream):  # type: ignore[misc]
    """All streams are the device's one stream, so work happens in the order of the program."""

    priority = 0

    def __new__(cls, device: Any = None, priority: int = 0, **_named: Any) -> Any:
        return super().__new__(cls, stream_id=0, device_index=0, device_type=hooks.DEVICE_TYPE)


class Event(torch.Event):  # type: ignore[misc]
    def __new__(cls, enable_timing: bool = False, *_given: Any, **_named: Any) -> Any:
        """PyTorch's methods take no subclass."""
        return torch.Event(hooks.NAME, enable_timing=enable_timing)


def current_stream(device: Any = None) -> Any:
    """Without opening the device, since optimizers ask for it even when they work on the CPU."""
    return Stream()


default_stream = current_stream


def set_stream(stream: Any) -> None:
    """There is no other to change to."""


def stream(stream: Any) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def manual_seed(seed: int) -> None:
    _core.set_random_state((int(seed) + 2**63) % 2**64 - 2**63, 0)


def seed() -> None:
    manual_seed(int.from_bytes(os.urandom(8)))


manual_seed_all, seed_all = manual_seed, seed
manual_seed(torch.initial_seed())


def initial_seed() -> int:
    return _core.random_state()[0] % 2**64


def get_rng_state(device: Any = None) -> Any:
    return torch.tensor(_core.random_state(), dtype=torch.int64, device="cpu").view(torch.uint8)


def set_rng_state(new_state: Any, device: Any = None) -> None:
    if new_state.dtype != torch.uint8 or new_state.shape != (16,):
        raise ValueError("this is no state that torch.ocl.get_rng_state() gave")
    _core.set_random_state(*new_state.cpu().clone().view(torch.int64).tolist())


def get_rng_state_all() -> list[Any]:
    """The process has one generator, whichever of the devices it chooses."""
    return [get_rng_state() for _ in range(device_count())]


def set_rng_state_all(new_states: Iterable[Any]) -> None:
    for state in list(new_states)[:1]:
        set_rng_state(state)


default_generators = (
    types.SimpleNamespace(
        manual_seed=manual_seed,
        initial_seed=initial_seed,
        get_state=get_rng_state,
        set_state=set_rng_state,
    ),
)


def _memory(figure: str) -> int:
    if not _initialized:
        return 0
    _core.flush()
    return _core.memory()[figure]


def memory_allocated(device: Any = None) -> int:
    return _memory("allocated")


def max_memory_allocated(device: Any = None) -> int:
    return _memory("peak")


def memory_reserved(device: Any = None) -> int:
    return _memory("reserved")


def max_memory_reserved(device: Any = None) -> int:
    """The larger of the peak in use and what is reserved now."""
    return max(_memory("peak"), _memory("reserved"))


def memory_stats_as_nested_dict(device: Any = None) -> dict[str, Any]:
    in_use = {"current": memory_allocated(), "peak": max_memory_allocated()}
    reserved = {"current": memory_reserved(), "peak": max_memory_reserved()}
    figures = {"allocated_bytes": in_use, "active_bytes": in_use, "reserved_bytes": reserved}
    return {name: {"all": dict(figure)} for name, figure in figures.items()}


def memory_stats(device: Any = None) -> dict[str, int]:
    return dict(torch.accelerator.memory_stats())


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    return "\n".join(f"{name:30}{size / 2**20:10.1f} MiB" for name, size in memory_stats().items())


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """Free and total bytes. OpenCL does not say what other processes hold."""
    _lazy_init()
    return _memory("total") - _memory("reserved"), _memory("total")


def reset_peak_memory_stats(device: Any = None) -> None:
    if _initialized:
        _core.flush()
        _core.reset_peak_memory()


def empty_cache() -> None:
    if _initialized:
        _core.flush()
        _core.release_memory()


def get_amp_supported_dtype() -> list[Any]:
    return [torch.float16, torch.bfloat16]
