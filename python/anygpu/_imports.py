"""Changes another package's module, without importing that package."""

import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, adapt: Callable[[Any], None]) -> None:
        self.name, self.adapt, self.is_searching = name, adapt, False

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname != self.name or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(fullname)
        finally:
            self.is_searching = False
        if spec is None:
            return None
        execute = spec.loader.exec_module

        # The finder stays until now, since libraries look for a module before they import it.
        def execute_and_adapt(module: Any) -> None:
            execute(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                self.adapt(module)

        spec.loader.exec_module = execute_and_adapt
        return spec  # type: ignore[no-any-return]


def _when_complete(module: Any, adapt: Callable[[Any], None]) -> None:
    """Python's only sign that an import under way has ended is a flag in the module's spec."""
    spec = module.__spec__
    kind: Any = type(spec)

    def set_and_adapt(_spec: Any, name: str, value: Any) -> None:
        kind.__setattr__(spec, name, value)
        if name == "_initializing" and not value:
            spec.__class__ = kind
            if spec.name in sys.modules:  # It is not, if the import has failed.
                adapt(module)

    spec.__class__ = type(kind.__name__, (kind,), {"__setattr__": set_and_adapt})


def when_imported(name: str, adapt: Callable[[Any], None]) -> None:
    """Calls `adapt` with the module now, or as soon as it is imported."""
    module = sys.modules.get(name)
    if module is None:
        sys.meta_path.insert(0, _Finder(name, adapt))
    elif getattr(module.__spec__, "_initializing", False):  # It is the one that imports us.
        _when_complete(module, adapt)
    else:
        adapt(module)
