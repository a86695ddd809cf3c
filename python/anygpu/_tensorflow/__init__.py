"""TensorFlow's device OCL. docs/architecture.md says how the modules fit together."""

import atexit
import importlib
import mmap
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from anygpu import _core
from anygpu._devices import finish

VERSIONS = ("2.19", "2.20", "2.21", "2.22")
_CLIENT_MAKER = b"_ZN3xla13GetCApiClientESt17basic_string_view"
_LAST_PARAMETER = "22KeyValueStoreInterfaceEE"

verdict = "it has not loaded our plug-in, which is for Linux"
"""What `anygpu doctor` says."""


def _client_maker(library: Path) -> str:
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(_CLIENT_MAKER)
        name = data[start : data.find(b"\0", start)].decode() if start >= 0 else ""
    if not name.endswith(_LAST_PARAMETER):
        raise RuntimeError("it lacks the function xla::GetCApiClient")
    return name


def _seed(original: Callable[..., None], context: Any, seed: int | None) -> None:
    original(context, seed)
    if seed is not None:
        _core.seed_draws(int(seed) % 2**64)


def _register() -> str:
    from tensorflow.python.framework import versions

    if ".".join(versions.VERSION.split(".")[:2]) not in VERSIONS:
        raise RuntimeError(f"it is {versions.VERSION}, and we know {VERSIONS[0]} to {VERSIONS[-1]}")
    if _core.requested_device().strip().lower() == "none":
        return "it keeps its own devices, since ANYGPU_DEVICE is none"
    keras = sys.modules.get("keras.src.backend.config")
    if keras is not None and keras.backend() != "tensorflow":
        return "it keeps its own devices, since it only feeds Keras on another backend"
    _core.device_count()
    from anygpu._tensorflow import eager, functions, gpu_alias, hooks, sessions, visibility

    library, framework = hooks.LIBRARY, hooks.LIBRARY.with_name("libtensorflow_framework.so.2")
    ours = Path(_core.__file__).with_name("libanygpu.so")
    _core.register_tensorflow(str(library), str(framework), _client_maker(library), str(ours))
    for module in (visibility, eager, functions, sessions):
        module.install()
    hooks.wrap(hooks.Context, "_set_global_seed", _seed)
    atexit.register(finish)
    importlib.import_module("anygpu._keras.logs")
    if os.environ.get("_ANYGPU_RUN"):
        gpu_alias.install()
    return "it has the device OCL"


def load() -> None:
    """Is called in the middle of `import tensorflow`, and must not raise."""
    global verdict
    try:
        verdict = _register()
    except (RuntimeError, OSError, AttributeError, ImportError) as error:
        verdict = f"it keeps its own devices, since {error}"
        if os.environ.get("ANYGPU_DEVICE") or os.environ.get("_ANYGPU_RUN"):
            print(f"anygpu: TensorFlow: {verdict}", file=sys.stderr)
