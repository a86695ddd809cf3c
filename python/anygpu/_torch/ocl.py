"""`torch.ocl`: what `torch.cuda` is to CUDA."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import torch

from anygpu import _core
from anygpu._devices import announce

__all__ = [
    "current_device",
    "device",
    "device_count",
    "empty_cache",
    "get_device_name",
    "get_rng_state",
    "initial_seed",
    "is_available",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state",
    "synchronize",
]

_initialized = False
_number: int | None = None
_description: dict[str, Any] = {}
_seed = torch.initial_seed()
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
        from anygpu._torch import registry

        registry.register_all()
        _initialized = True
        manual_seed(_seed)


def get_device_name(_device: Any = None) -> str:
    _lazy_init()
    return str(_description["name"])


def synchronize(_device: Any = None) -> None:
    """Runs all that was recorded, and waits for it."""
    if _initialized:
        _core.flush()
        _core.finish()
        _core.check()


def manual_seed(seed: int) -> None:
    global _seed
    _seed = int(seed) % 2**64
    if _initialized:
        _core.set_random_state((_seed + 2**63) % 2**64 - 2**63, 0)


manual_seed_all = manual_seed


def initial_seed() -> int:
    return _core.random_state()[0] % 2**64 if _initialized else int(_seed)


def get_rng_state(device: Any = None) -> Any:
    state = _core.random_state() if _initialized else ((_seed + 2**63) % 2**64 - 2**63, 0)
    return torch.tensor(state, dtype=torch.int64, device="cpu").view(torch.uint8)


def set_rng_state(new_state: Any, device: Any = None) -> None:
    if new_state.dtype != torch.uint8 or new_state.shape != (16,):
        raise ValueError("this is no state that torch.ocl.get_rng_state() gave")
    seed, counter = new_state.cpu().clone().view(torch.int64).tolist()
    if counter:
        _lazy_init()
        _core.set_random_state(seed, counter)
    else:
        manual_seed(seed)


def _memory(figure: str) -> int:
    if not _initialized:
        return 0
    _core.flush()
    return _core.memory()[figure]


def memory_allocated(_device: Any = None) -> int:
    return _memory("allocated")


def max_memory_allocated(_device: Any = None) -> int:
    return _memory("peak")


def memory_reserved(_device: Any = None) -> int:
    return _memory("reserved")


def mem_get_info(_device: Any = None) -> tuple[int, int]:
    """Free and total bytes. OpenCL does not say what other processes hold."""
    _lazy_init()
    return _memory("total") - _memory("reserved"), _memory("total")


def reset_peak_memory_stats(_device: Any = None) -> None:
    if _initialized:
        _core.flush()
        _core.reset_peak_memory()


def empty_cache() -> None:
    if _initialized:
        _core.flush()
        _core.release_memory()


def get_amp_supported_dtype() -> list[Any]:
    return [torch.float16, torch.bfloat16]
