"""Who finds our device. Only the eager context does, whose ops and functions pass through our
rules. Sessions and converters would place ops on it unchecked. What hides a GPU hides it too."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from anygpu import _core
from anygpu._devices import open_device
from anygpu._imports import when_imported
from anygpu._tensorflow import hooks

is_hidden_late = False
"""Whether the program hid its GPUs after the device was made. With no GPU that is no error."""


def is_offered(context: Any) -> bool:
    """Whether the context has the device."""
    if not context._initialized:
        context.ensure_initialized()
    return bool(context.has_ocl)


def keeps_off(context: Any) -> bool:
    """Whether the program asks for another device just now."""
    return is_hidden_late or hooks.is_elsewhere(context.device_name)


@functools.cache
def announce() -> None:
    """Before the first work that goes to the device. If it cannot be opened, each op says so."""
    with contextlib.suppress(RuntimeError):
        open_device()


def is_visible() -> bool:
    return not is_hidden_late and bool(hooks.current().get_visible_devices("OCL"))


def is_hidden_by(config: Any) -> bool:
    """CUDA reads its list up to the first entry that names no card."""
    counts = {} if config is None else config.device_count
    cards = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    return counts.get("OCL", counts.get("GPU")) == 0 or not re.match(r"\s*(\d|GPU-|MIG-)", cards)


@contextlib.contextmanager
def _offering(is_found: bool) -> Iterator[None]:
    before = _core.offer_to_tensorflow(is_found)
    try:
        yield
    finally:
        _core.offer_to_tensorflow(before)


def _with_ours(original: Callable[..., Any], *arguments: Any) -> Any:
    with _offering(True):
        return original(*arguments)


def _find_devices(original: Callable[..., None], context: Any, reinitialize: bool = False) -> None:
    """TensorFlow lists them as it is imported, and a program may set the variable after that."""
    original(context, reinitialize)
    if context._context_handle is None and is_hidden_by(context._config):
        for devices in (context._physical_devices, context._visible_device_list):
            devices[:] = [one for one in devices if one.device_type != "OCL"]


def _make_devices(original: Callable[..., None], context: Any) -> None:
    if context._initialized:
        return
    context.has_ocl = bool(context.get_visible_devices("OCL"))
    with _offering(context.has_ocl):
        original(context)


def _choose(
    original: Callable[..., None], context: Any, devices: Any, device_type: str | None = None
) -> None:
    global is_hidden_late
    chosen = devices if isinstance(devices, list) else [devices]
    kinds = {getattr(one, "device_type", None) for one in chosen}
    hides = device_type in (None, "GPU", "OCL") and kinds <= {"CPU"}
    if hides and context._context_handle is not None:
        ours = context.get_visible_devices("OCL") if device_type != "GPU" else []
        original(context, chosen + ours, device_type)
        is_hidden_late = bool(context.has_ocl)
        return
    original(context, chosen, device_type)
    if hides:
        original(context, [], "OCL")


def _list_physical(original: Callable[..., Any], context: Any, device_type: Any = None) -> Any:
    """Keras turns jit_compile on by itself if it sees more than a CPU, and so would drop checks."""
    frame: Any = sys._getframe(2)
    inner = "tensorflow.", "anygpu."
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(inner):
        frame = frame.f_back
    is_keras = frame.f_code.co_name == "_resolve_auto_jit_compile"
    return [d for d in original(context, device_type) if not is_keras or d.device_type != "OCL"]


def _list_local(original: Callable[..., Any], session_config: Any = None) -> Any:
    with _offering(is_visible() and not is_hidden_by(session_config)):
        return original(session_config)


def _mirrored_devices(original: Callable[..., Any], num_gpus: int | None = None) -> Any:
    """A MirroredStrategy looks for GPUs, and else takes the CPU."""
    is_ours = num_gpus != 0 and is_visible() and hooks.is_outside_sessions()
    return (is_ours and hooks.current().list_logical_devices("OCL")) or original(num_gpus)


def install() -> None:
    for name in (
        "TF_ListPhysicalDevices",
        "TF_ListPluggablePhysicalDevices",
        "TF_GetDeviceDetails",
    ):
        hooks.wrap(hooks.native, name, _with_ours)
    hooks.wrap(hooks.Context, "_initialize_physical_devices", _find_devices)
    hooks.wrap(hooks.Context, "ensure_initialized", _make_devices)
    hooks.wrap(hooks.Context, "set_visible_devices", _choose)
    hooks.wrap(hooks.Context, "list_physical_devices", _list_physical)
    hooks.wrap(hooks.local_devices, "list_local_devices", _list_local)
    when_imported(
        "tensorflow.python.distribute.mirrored_strategy",
        lambda module: hooks.wrap(module, "all_local_devices", _mirrored_devices),
    )
