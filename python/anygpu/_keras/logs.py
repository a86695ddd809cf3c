"""Keeps Keras from dropping Ctrl-C while it waits for the device.

It reads a step's loss and metrics under a bare `except`, and with a GPU that is where most of the
time passes. So they are read just before.
"""

import contextlib
import functools
import sys
from typing import Any

from anygpu._imports import when_imported


def _read(value: Any) -> Any:
    operations = sys.modules["keras"].ops
    with contextlib.suppress(Exception):
        if not isinstance(value, float) and operations.is_tensor(value):
            value = operations.convert_to_numpy(value)
            return float(value)
    return value


def _adapt(module: Any) -> None:
    original = getattr(module, "pythonify_logs", None)
    if original is None or hasattr(original, "__wrapped__"):
        return

    @functools.wraps(original)
    def pythonify_logs(logs: Any) -> Any:
        read = {name: _read(logs[name]) for name in sorted(logs or {})}
        return read if all(type(value) is float for value in read.values()) else original(read)

    module.pythonify_logs = pythonify_logs


when_imported("keras.src.utils.python_utils", _adapt)
for _backend in ("jax", "tensorflow", "torch"):
    if _trainer := sys.modules.get(f"keras.src.backend.{_backend}.trainer"):
        _adapt(_trainer)
