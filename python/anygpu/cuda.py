"""Kernels in CUDA or HIP source, called as CuPy's are. See docs/custom-ops.md."""

import functools
import importlib.util
import json
import math
import operator
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from anygpu._cuda.launch import Code, Parameter, launch

__all__ = ["CompileException", "RawKernel", "RawModule"]

_MOST_CHARACTERS = 1_000_000
_MOST_SECONDS = 20


class CompileException(Exception):
    """The source is wrong, or uses what is not supported. The message has the line."""


@functools.lru_cache(256)
def _read(source: str, name: str, options: tuple[str, ...]) -> Code:
    if importlib.util.find_spec("clang") is None:
        raise ImportError("CUDA source needs a parser: pip install 'anygpu[cuda]'")
    if len(source) > _MOST_CHARACTERS:
        raise CompileException(f"the source is longer than {_MOST_CHARACTERS:,} characters")
    if not re.fullmatch(r"[A-Za-z_][\w:]*(<[\w:<>, *+-]*>)?", name):
        raise CompileException(f"{name!r} is not a kernel's name")
    source = re.sub("\r\n?", "\n", source.removeprefix("\ufeff")).encode(errors="replace").decode()
    kept = [one[:2] + one[2:].strip() for one in options if re.match(r"-[DUI]\s*\S", one)]
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "anygpu._cuda.reader"],
            input=json.dumps([source, name, kept]).encode(),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            capture_output=True,
            timeout=_MOST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise CompileException(f"{name}: reading the source took over {_MOST_SECONDS} s") from None
    if done.returncode != 0:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        message = f"{name}: the parser gave up, as on source that nests too deeply. {reason}"
        raise CompileException(message)
    answer = json.loads(done.stdout)
    if "error" in answer:
        raise CompileException(f"{name}: {answer['error']}")
    label = re.sub(r"[^A-Za-z0-9]+", "_", f"cuda_{name}")[:40]
    return Code(label, answer["code"], tuple(Parameter(*one) for one in answer["parameters"]))


def _three(sizes: Any, what: str) -> tuple[int, ...]:
    listed = tuple(map(operator.index, sizes if isinstance(sizes, Sequence) else [sizes]))
    if not 1 <= len(listed) <= 3 or min(listed) < 0:
        raise ValueError(f"the {what} takes one to three sizes, not {sizes!r}")
    return (*listed, 1, 1)[:3]


class RawKernel:
    """The `__global__` function `name`, which may be a template's instance, as in "scale<float>".

    `writes` names the arguments that it writes, or gives their positions; else they are its
    pointers to what is not `const`. `backward` is a kernel that gives its gradients. Of the
    `options`, -D, -U and -I count. CuPy's other settings are taken, and change nothing.
    """

    def __init__(
        self,
        code: str,
        name: str,
        options: Sequence[str] = (),
        *_backend: str,
        writes: Sequence[str | int] | None = None,
        backward: "RawKernel | None" = None,
        **_settings: Any,
    ) -> None:
        self.code, self.name, self.options = code, name, tuple(options)
        self.writes, self.backward = writes, backward

    def compile(self, log_stream: Any = None) -> Code:
        """Reads the source now, and not at the first call."""
        code = _read(self.code, self.name, self.options)
        return code._replace(backward=self.backward.compile()) if self.backward else code

    def _written(self, code: Code) -> list[int]:
        names = [one.name for one in code.parameters]
        chosen: list[Any] = [i for i, one in enumerate(code.parameters) if not one.is_const]
        if self.writes is not None:
            chosen = [names.index(str(x)) if x in names else x for x in self.writes]
        if unknown := [x for x in chosen if x not in range(len(names))]:
            raise ValueError(f"{self.name} has no parameter {unknown[0]!r}")
        for i, one in enumerate(code.parameters):
            if one.is_stored and i not in chosen:
                raise ValueError(f"{self.name} writes {one.name}: name it in `writes`")
        return chosen

    def __call__(
        self, grid: Any, block: Any, args: Sequence[Any], *, shared_mem: int = 0, stream: Any = None
    ) -> tuple[Any, ...]:
        """Returns the written arguments. JAX's arrays are new ones, and all others have changed."""
        blocks, threads, code = _three(grid, "grid"), _three(block, "block"), self.compile()
        if not 1 <= math.prod(threads) <= 1024 or math.prod(blocks + threads) >= 2**31:
            raise ValueError("a block has 1 to 1,024 threads, and a grid fewer than 2**31")
        if not 0 <= shared_mem <= 2**18:
            raise ValueError(f"shared_mem is at most 256 KiB, not {shared_mem}")
        written = self._written(code)
        after = launch(code, (*blocks, *threads, int(shared_mem)), args)
        return tuple(after[i] for i in written)


class RawModule:
    """Source with several kernels. Each is read when it is first called."""

    def __init__(self, *, code: str | None = None, options: Sequence[str] = (), **_settings: Any):
        if code is None:
            raise CompileException("a module needs `code`: compiled files are not supported")
        self.code, self.options = code, tuple(options)

    def compile(self, log_stream: Any = None) -> None:
        """As CuPy's, it may be left out."""

    def get_function(self, name: str, **settings: Any) -> RawKernel:
        """The settings are `writes` and `backward`."""
        return RawKernel(self.code, name, self.options, **settings)
