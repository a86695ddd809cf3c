"""How much of the device's memory is in use."""

from typing import Any

import torch

from anygpu import _core
from anygpu._torch import startup


def _memory(figure: str) -> int:
    if not startup.is_initialized():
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
    startup.init()
    return _memory("total") - _memory("reserved"), _memory("total")


def reset_peak_memory_stats(device: Any = None) -> None:
    if startup.is_initialized():
        _core.flush()
        _core.reset_peak_memory()


def empty_cache() -> None:
    if startup.is_initialized():
        _core.flush()
        _core.release_memory()
