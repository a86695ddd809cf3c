"""Deep learning on any OpenCL 1.2 GPU. Importing this package imports no framework."""

import importlib as _importlib
from typing import Any as _Any

from anygpu import _core, keras
from anygpu._devices import Device, devices
from anygpu._tile import tile

__all__ = ["Device", "devices", "keras", "stats", "tile"]


def __getattr__(name: str) -> _Any:
    if name not in ("cuda", "onnx"):  # Which need NumPy.
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"anygpu.{name}")


def stats() -> dict[str, int]:
    """Counts for this process so far: kernels built and launched, bytes moved and held."""
    return _core.stats()
