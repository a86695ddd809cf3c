"""Stands for CuPy under `anygpu run --cuda-as-ocl`, as far as scripts launch kernels with it.
anygpu.pth imports this as Python starts, so the rest waits until a script imports CuPy."""

import contextlib
import functools
import importlib.abc
import importlib.machinery
import sys
from typing import Any

_NUMBERS = "bool_ float16 float32 float64 int8 int16 int32 int64 intp uint8 uint16 uint32 uint64"


class _Scope(contextlib.nullcontext[None]):
    """A device or a stream. There is one of each, and reading a tensor waits for it."""

    def __init__(self, *_given: Any, **_named: Any) -> None:
        super().__init__()


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        is_ours = name in ("cupy", "cupy.cuda")
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_ours else None

    def exec_module(self, module: Any) -> None:
        import numpy as np

        from anygpu.cuda import RawKernel, RawModule

        if module.__name__ == "cupy":
            vars(module).update({name: getattr(np, name) for name in _NUMBERS.split()})
            module.RawKernel, module.RawModule = RawKernel, RawModule
            module.ndarray = type("ndarray", (), {})  # Libraries test whether an array is one.
            module.memoize = lambda for_each_device=False: functools.cache
            module._util = module.util = module  # Where older releases have `memoize`.
            importlib.import_module("cupy.cuda")
        else:
            module.Device = module.ExternalStream = module.Stream = _Scope
            module.get_cuda_path = lambda: ""
            module.compile_with_cache = lambda x, options=(): RawModule(code=x, options=options)


sys.meta_path.insert(0, _Importer())
