"""Users' own ops, which src/frontends/custom writes as graphs, on the arrays of any framework."""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from anygpu import _core
from anygpu._devices import open_device

DTYPES = {
    "pred": "bool",
    "bf16": "bfloat16",
    "c64": "complex64",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"s{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_SHORT_NAMES = {name: short for short, name in DTYPES.items()}


def _types_of(arrays: Sequence[Any]) -> list[tuple[str, list[int]]]:
    names = (str(array.dtype).removeprefix("torch.") for array in arrays)
    return [(_SHORT_NAMES.get(n, n), list(a.shape)) for n, a in zip(names, arrays, strict=True)]


def result_types(text: str, arrays: Sequence[Any]) -> list[tuple[str, list[int]]]:
    """Each result's element type, by NumPy's name, and its shape. It reads no array's data."""
    try:
        return [(DTYPES[d], shape) for d, shape in _core.custom_results(text, _types_of(arrays))]
    except RuntimeError as error:
        raise ValueError(str(error)) from None


def _is_one(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


@dataclass(frozen=True)
class CustomOp:
    """A function from arrays to new arrays. `parameters` is one line, which its kind reads."""

    kind: str
    source: str
    parameters: str = ""

    def __repr__(self) -> str:
        return self.kind

    @functools.cached_property
    def text(self) -> str:
        return f"{self.kind}\n{self.parameters}\n{self.source}"

    def gradient(self, wanted: tuple[bool, ...]) -> Callable[..., Sequence[Any]]:
        """A function of the inputs, and then of a gradient for each result of a float type. It
        gives the gradients of the inputs that are `wanted`."""
        raise NotImplementedError(f"this {self.kind} op has no gradient")

    def __call__(self, *arguments: Any) -> list[Any]:
        if any(_is_one(x, "keras", "KerasTensor") for x in arguments):
            raise TypeError("call a custom op in a layer's call(), or in keras.layers.Lambda")
        arrays = [x.value if _is_one(x, "keras", "Variable") else x for x in arguments]
        for module, name in ("jax", "Array"), ("torch", "Tensor"):
            if any(_is_one(x, module, name) for x in arrays):
                return list(importlib.import_module(f"anygpu._{module}.custom").call(self, arrays))
        if any(_is_one(x, "tensorflow", name) for x in arrays for name in ("Tensor", "Variable")):
            raise TypeError("custom ops take the arrays of JAX, PyTorch or NumPy, not TensorFlow's")
        return self._on_numpy(arrays)

    def _on_numpy(self, values: list[Any]) -> list[Any]:
        import numpy as np  # Not when the package is imported.

        arrays = [np.asarray(x) for x in values]
        arrays = [np.asarray(x, x.dtype.newbyteorder("="), order="C") for x in arrays]
        results = [np.empty(shape, dtype) for dtype, shape in result_types(self.text, arrays)]
        open_device()
        as_bytes = ([x.ravel().view(np.uint8) for x in some] for some in (arrays, results))
        _core.run_custom(self.text, _types_of(arrays), *as_bytes)
        return results
