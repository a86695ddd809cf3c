"""Under `anygpu run`, what a script asks of "GPU" it gets of "OCL"."""

import re
import sys
from collections.abc import Callable
from typing import Any

from tensorflow.python.framework import ops

from anygpu._imports import when_imported
from anygpu._tensorflow import hooks, visibility


def _renamed(name: Any, kind: str) -> Any:
    return (
        re.sub(r"(?i)(device:)?\bgpu\b", f"device:{kind}", name) if isinstance(name, str) else name
    )


def _is_asked_by_a_script() -> bool:
    """TensorFlow and Keras must go on seeing no GPU, or they would use cuDNN's ops."""
    frame: Any = sys._getframe(3)
    while frame.f_globals.get("__name__", "").endswith("framework.config"):
        frame = frame.f_back
    module = str(frame.f_globals.get("__name__"))
    return module.partition(".")[0] not in ("tensorflow", "keras", "tf_keras") or module.endswith(
        "test_util"
    )


def _listing(original: Callable[..., Any], context: Any, device_type: str | None = None) -> Any:
    is_ours = device_type == "GPU" and _is_asked_by_a_script()
    return original(context, "OCL" if is_ours else device_type)


def _choosing(
    original: Callable[..., Any], context: Any, devices: Any, device_type: str | None = None
) -> Any:
    return original(context, devices, "OCL" if device_type == "GPU" else device_type)


def _scope(original: Callable[..., Any], owner: Any, name: Any) -> Any:
    """A graph that is no function's is for a session, which must not be asked for our device."""
    is_for_session = isinstance(owner, ops.Graph) and not owner.building_function
    if is_for_session and isinstance(name, str):
        return original(owner, re.sub(r"(?i)/?(device:)?\bgpu\b(:\d+)?", "", name))
    return original(owner, _renamed(name, "OCL" if visibility.is_visible() else "CPU"))


def _canonical(original: Callable[..., str], name: Any, *rest: Any, **named: Any) -> str:
    """For the devices of a strategy."""
    is_ours = visibility.is_visible() and hooks.is_outside_sessions()
    return original(_renamed(name, "OCL") if is_ours else name, *rest, **named)


def install() -> None:
    for name in ("list_physical_devices", "list_logical_devices", "get_visible_devices"):
        hooks.wrap(hooks.Context, name, _listing)
    hooks.wrap(hooks.Context, "set_visible_devices", _choosing)
    for owner in (hooks.Context, ops.Graph):
        hooks.wrap(owner, "device", _scope)
    when_imported(
        "tensorflow.python.distribute.device_util",
        lambda module: hooks.wrap(module, "canonicalize", _canonical),
    )
