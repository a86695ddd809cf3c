"""The device's one stream, and its events."""

import contextlib
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import hooks, startup


def synchronize(device: Any = None) -> None:
    """Runs all that was recorded, and waits for it."""
    if startup.is_initialized():
        _core.flush()
        _core.finish()
        _core.check()


class Stream(torch.Stream):  # type: ignore[misc]
    """All streams are the device's one stream, so work happens in the order of the program."""

    priority = 0
    priority_range = staticmethod(lambda: (0, 0))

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
