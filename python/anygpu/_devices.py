"""Listing the devices, and opening the chosen one."""

import atexit
import functools
import importlib
import sys
from dataclasses import dataclass

from anygpu import _core, _interrupts  # noqa: F401 (the core calls it)


@dataclass(frozen=True, kw_only=True)
class Device:
    """A card or a CPU under one driver. `type` is "gpu", "cpu" or "other"."""

    index: int
    name: str
    type: str
    platform: str
    driver: str
    compute_units: int
    memory_bytes: int


def devices() -> list[Device]:
    """The devices of all OpenCL platforms, and then those of Vulkan; empty without a driver."""
    try:
        found = _core.devices()
    except RuntimeError:
        return []
    return [Device(index=index, **fields) for index, fields in enumerate(found)]


def describe(device: Device) -> str:
    return (
        f"{device.index}: {device.name} ({device.platform}), {device.type.upper()}, "
        f"{device.compute_units} compute units, {device.memory_bytes / 2**30:.1f} GiB"
    )


def say(line: str) -> None:
    """Writes through Python's own stream, which a notebook shows in the cell."""
    print(f"anygpu: {line}", file=sys.stderr, flush=True)


def finish() -> None:
    """Drivers may crash if the process exits under their builds or queued work.

    A script that Ctrl-C has ended need not wait: Python dies of the signal, and does not exit.
    """
    if hasattr(sys, "ps1") or not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _core.prepare_for_exit()


@functools.cache
def announce(name: str, platform: str) -> str:
    """Says once that a device was opened, and returns its name."""
    atexit.register(finish)
    importlib.import_module("anygpu._keras.logs")
    say(f"using {name} ({platform})")
    return name


def open_device() -> str:
    """Opens the chosen device, and returns its name."""
    device = _core.open_device()
    return announce(device["name"], device["platform"])
