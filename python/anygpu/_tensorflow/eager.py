"""Eager ops that TensorFlow places on our device, and that turn out to be beyond it."""

import warnings
from collections.abc import Callable
from typing import Any

from anygpu import _core
from anygpu._tensorflow import hooks

_warned: set[str] = set()


def constant(original: Callable[..., Any], value: Any, context: Any, dtype: Any = None) -> Any:
    """One of a type that the device lacks stays on the host."""
    try:
        return original(value, context, dtype)
    except hooks.OpError as error:
        if error.error_code != hooks.UNIMPLEMENTED:
            raise
    with context.device("/device:CPU:0"):
        return original(value, context, dtype)


def run(name: str, op: Callable[[], Any]) -> Any:
    try:
        return op()
    except (hooks.Status, hooks.OpError) as error:
        code = error.error_code if isinstance(error, hooks.OpError) else error.code
        context = hooks.current()
        is_soft = context.soft_device_placement and "CPU" not in context.device_name
        is_beyond = code == hooks.UNIMPLEMENTED or "DataTypeToPrimitiveType" in error.message
        if not is_beyond or not is_soft or name.startswith("__"):
            raise
        cause = error.message.partition("\n")[0]
    with context.device("/device:CPU:0"):
        results = op()
    if "'variant'" in cause:  # A list of tensors, which stays on the host and is no work.
        return results
    _core.count_host_fallback()
    if name not in _warned:
        _warned.add(name)
        warnings.warn(f"anygpu: {name} ran on the CPU, since OCL refused it: {cause}", stacklevel=2)
    return results
