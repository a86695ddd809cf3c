"""Keras and JAX on any OpenCL 1.2 GPU. Importing this package imports no framework."""

from anygpu import _core, keras
from anygpu._devices import Device, devices

__all__ = ["Device", "devices", "keras", "stats"]


def stats() -> dict[str, int]:
    """Counts for this process so far: kernels built and launched, bytes moved and held."""
    return _core.stats()
