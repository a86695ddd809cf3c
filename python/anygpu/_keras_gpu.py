"""Makes Keras's name "gpu" mean our devices. anygpu.pth imports this in child processes."""

import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any

_MODULE = "keras.src.backend.jax.distribution_lib"


def _ours(name: Any) -> Any:
    """Turns gpu:0 into ocl:0, unless JAX has kept its own device."""
    if not isinstance(name, str) or name.lower().partition(":")[0] != "gpu":
        return name
    is_in_use = sys.modules["jax"].default_backend() == "ocl"
    return "ocl" + name[len("gpu") :] if is_in_use else name


def _adapt(module: Any) -> None:
    def translating(original: Any) -> Any:
        return lambda name=None: original(_ours(name))

    for function in ("_to_backend_device", "list_devices", "get_device_count"):
        if hasattr(module, function):
            setattr(module, function, translating(getattr(module, function)))


class _Finder(importlib.abc.MetaPathFinder):
    """Adapts the module when Keras imports it."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname != _MODULE:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(fullname)
        execute = spec.loader.exec_module

        def execute_and_adapt(module: Any) -> None:
            execute(module)
            _adapt(module)

        spec.loader.exec_module = execute_and_adapt
        return spec  # type: ignore[no-any-return]


if _MODULE in sys.modules:
    _adapt(sys.modules[_MODULE])
else:
    sys.meta_path.insert(0, _Finder())
