"""`torch.ocl`: what `torch.cuda` is to CUDA."""

import contextlib
import types
from collections.abc import Iterator
from typing import Any

import torch

from anygpu._torch import generators, startup, streams
from anygpu._torch.choice import device_count, is_available, set_device
from anygpu._torch.generators import (
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from anygpu._torch.startup import get_device_name, init, is_initialized
from anygpu._torch.streams import (
    current_stream,
    default_stream,
    set_stream,
    stream,
    synchronize,
)
from anygpu._torch.usage import (
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_stats_as_nested_dict,
    memory_summary,
    reset_peak_memory_stats,
)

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

Event, Stream = streams.Event, streams.Stream
compute_units, default_generators = startup.compute_units, generators.default_generators
_lazy_init = init  # PyTorch calls it before the first tensor is made.


def __getattr__(name: str) -> Any:
    if name == "_initialized":  # Without it, checkpointing would not keep our random state.
        return is_initialized()
    raise AttributeError(f"module 'torch.ocl' has no attribute {name!r}")


def _is_in_bad_fork() -> bool:
    return False


def current_device() -> int:
    return 0


@contextlib.contextmanager
def device(_device: Any) -> Iterator[None]:
    yield


device_of = device


def get_device_properties(device: Any = None) -> Any:
    return types.SimpleNamespace(
        name=get_device_name(),
        total_memory=mem_get_info()[1],
        multi_processor_count=compute_units(),
    )


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def get_amp_supported_dtype() -> list[Any]:
    return [torch.float16, torch.bfloat16]
