"""`torch.accelerator`. PyTorch would ask an allocator and a generator of the device, which are C++
objects whose layout changes with each version, so `torch.ocl` answers in their place."""

from typing import Any

from anygpu._torch import hooks, ocl
from anygpu._torch.tensors import DTYPES


def _capability(_index: int) -> dict[str, Any]:
    return {"supported_dtypes": set(DTYPES)}


def _exchange_device(_index: int) -> int:
    return ocl.current_device()


def _set_device(index: int) -> None:
    if index >= 0:
        ocl.set_device(index)


def install() -> None:
    hooks.answer_for_the_accelerator(
        {
            "getDeviceIndex": ocl.current_device,
            "setDeviceIndex": _set_device,
            "exchangeDevice": _exchange_device,
            "maybeExchangeDevice": _exchange_device,
            "getDeviceCapability": _capability,
            "getStream": ocl.current_stream,
            "synchronizeDevice": ocl.synchronize,
            "getDefaultGenerator": lambda _index: ocl.default_generators[0],
            "isAllocatorInitialized": ocl.is_initialized,
            "emptyCache": ocl.empty_cache,
            "getDeviceStats": ocl.memory_stats_as_nested_dict,
            "getMemoryInfo": ocl.mem_get_info,
            "resetPeakStats": ocl.reset_peak_memory_stats,
            # We keep no running totals, and no pinned memory that a program has let go of.
            "resetAccumulatedStats": lambda _index: None,
            "emptyHostCache": lambda: None,
        }
    )
