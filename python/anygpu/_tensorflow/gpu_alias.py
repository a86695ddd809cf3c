"""Under `anygpu run`, what a script asks of "GPU" it gets of "OCL"."""

import re
import sys
from collections.abc import Callable
from typing import Any

from tensorflow.python.framework import ops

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
    """A graph that is no function's is for a session, which has only the CPU."""
    is_for_session = isinstance(owner, ops.Graph) and not owner.building_function
    has_device = visibility.is_visible() and not is_for_session
    return original(owner, _renamed(name, "OCL" if has_device else "CPU"))


def install() -> None:
    for name in ("list_physical_devices", "list_logical_devices", "get_visible_devices"):
        hooks.wrap(hooks.Context, name, _listing)
    hooks.wrap(hooks.Context, "set_visible_devices", _choosing)
    for owner in (hooks.Context, ops.Graph):
        hooks.wrap(owner, "device", _scope)
