"""Stands for CuPy under `anygpu run --cuda-as-ocl`, as far as scripts launch kernels with it."""

import contextlib
import functools
import importlib.machinery
import sys
import types
from typing import Any

import numpy as np

from anygpu import cuda

_NUMBERS = "bool_ float16 float32 float64 int8 int16 int32 int64 intp uint8 uint16 uint32 uint64"


class _Scope(contextlib.nullcontext[None]):
    """There is one device, with one queue, and reading a tensor waits for it."""

    def __init__(self, *_given: Any, **_named: Any) -> None:
        super().__init__()

    def use(self) -> None: ...

    def synchronize(self) -> None:
        sys.modules["torch"].ocl.synchronize()


def _module(name: str, **members: Any) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(members, __spec__=importlib.machinery.ModuleSpec(name, None), __path__=[])
    return module


def install() -> None:
    def compile_with_cache(source: str, options: Any = (), **_settings: Any) -> cuda.RawModule:
        return cuda.RawModule(code=source, options=options)

    compiler = _module("cupy.cuda.compiler", CompileException=cuda.CompileException)
    _module(
        "cupy",
        **{name: getattr(np, name) for name in _NUMBERS.split()},
        RawKernel=cuda.RawKernel,
        RawModule=cuda.RawModule,
        memoize=lambda for_each_device=False: functools.cache,
        cuda=_module(
            "cupy.cuda",
            **dict.fromkeys(("Device", "ExternalStream", "Stream"), _Scope),
            compile_with_cache=compile_with_cache,
            compiler=compiler,
            get_cuda_path=lambda: "",
        ),
    )
