"""Ops that src/frontends/torch/aten writes as graphs. PyTorch's meta kernels give the types."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import hooks
from anygpu._torch.fallback import without_our_types
from anygpu._torch.kernel import (
    Arguments,
    Call,
    Entry,
    Given,
    Kernel,
    Made,
    Options,
)
from anygpu._torch.refusals import is_pointwise, refuse_misfits, refuse_overlap
from anygpu._torch.tensors import DTYPES, bytes_spanned, map_tensors, map_values, tensors_in

aten = torch.ops.aten
_PROMOTED = ("self", "other", "exponent", "min", "max", "end", "weight", "tensor1", "tensor2")
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
_META = torch.device("meta")


def _geqrf(matrix: Any) -> tuple[Any, Any]:
    return matrix.new_empty(matrix.shape), matrix.new_empty(
        *matrix.shape[:-2], min(matrix.shape[-2:])
    )


def _convolution(x: Any, weight: Any, *rest: Any) -> Any:
    """The meta kernel keeps channels_last only for the devices that it knows."""
    result = aten.convolution(x, weight, *rest)
    formats = {hooks.memory_format_of(x), hooks.memory_format_of(weight)} - {
        torch.contiguous_format
    }
    return torch.empty_like(result, memory_format=formats.pop()) if formats else result


def _convolution_backward(back: Any, x: Any, weight: Any, *rest: Any) -> tuple[Any, ...]:
    like = x, weight, back.new_empty(back.shape[1])
    return tuple(
        torch.empty_like(one) if wanted else None
        for one, wanted in zip(like, rest[-1], strict=True)
    )


def _typed_product(plain: Any, *arguments: Any, **scales: Any) -> Any:
    """The last argument is `out_dtype`, which what is added may have too."""
    *added, a, b, dtype = arguments
    return plain(*(x.to(a.dtype) for x in added), a, b, **scales).to(dtype)


# In place of meta kernels that are missing, or that differ between versions.
_SHAPES: dict[Any, Callable[..., Any]] = {
    aten.geqrf.default: _geqrf,
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
    **{
        op.dtype: functools.partial(_typed_product, op.default)
        for op in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm)
    },
}


@functools.cache
def _float8_saturates() -> bool:
    """Older versions give NaN beyond the range of float8_e4m3fn."""
    return math.isfinite(torch.tensor(1e3, device="cpu").to(torch.float8_e4m3fn).item())


class Lowered(Kernel):
    def __init__(self, op: Any, name: str, otherwise: Callable[..., Any]) -> None:
        super().__init__(op)
        self.name, self._otherwise = name, otherwise

    def otherwise(self, arguments: Arguments, options: Options) -> Any:
        return self._otherwise(*arguments, **options)

    def work_out(self, call: Call, arguments: Arguments, options: Options) -> Any:
        refuse_misfits(self.op, arguments, options)
        shadows: list[Any] = []

        def shadow(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return _META if isinstance(value, torch.device) else value
            shadows.append(
                torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=_META)
            )
            return shadows[-1]

        given, chosen = map_values(shadow, (arguments, options))
        if "pin_memory" in chosen:
            chosen["pin_memory"] = None
        outcome = _SHAPES.get(self.op, self.op)(*given, **chosen)

        if any(x.dtype not in DTYPES for x in tensors_in((call.tensors, outcome))):
            return without_our_types(self.op, outcome, *arguments, **options)

        layouts = [self._layout(call, number) for number in range(len(call.tensors))]
        results: list[_core.Layout] = []
        sizes: list[int] = []

        def place(result: Any) -> Given | Made:
            for number, one in enumerate(shadows):
                if one is result and self.arguments[0].is_write:
                    refuse_overlap(self.name, call.tensors[number], call.tensors[number + 1 :])
                    results.append(layouts[number])
                    return Given(number)
            layout = result.dtype, result.shape, result.stride(), 0
            size = bytes_spanned(result) - result.storage_offset() * result.itemsize * (
                result.numel() > 0
            )
            results.append(_core.Layout(DTYPES[result.dtype], *layout[1:], size, -1, -1))
            sizes.append(size)
            return Made(len(call.cells) + len(sizes) - 1, layout)

        template = map_tensors(place, outcome)
        named = dict(zip((a.name for a in self.arguments), given, strict=False)) | chosen
        # A call holds such a number only as a float, so it is fixed and the entry is not kept.
        huge = {name: v - 2**64 for name, v in named.items() if type(v) is int and v >= 2**63}
        described = self._describe(call, named, dict(zip(map(id, shadows), layouts, strict=True)))
        if huge and all(x.dtype == torch.uint64 for x in tensors_in(outcome)):
            described[3].update({name: (value, -1) for name, value in huge.items()})
        recipe, depends_on_numbers = _core.lower(self.name, *described, results, len(call.cells))
        if recipe is None:
            return self.otherwise(arguments, options)
        entry = Entry(recipe, template, len(call.cells), sizes)
        if not huge:
            call.remember(entry, depends_on_numbers)
        return entry.run(call)

    def _layout(self, call: Call, number: int) -> _core.Layout:
        tensor, cell = call.tensors[number], call.cells[number]
        offset, source = call.offsets.get(number, (tensor.storage_offset(), -1))
        sizes = tensor.shape, tensor.stride(), offset, _core.cell_bytes(cell)
        return _core.Layout(DTYPES[tensor.dtype], *sizes, call.cells.index(cell), source)

    def _describe(
        self, call: Call, named: Options, layouts: dict[int, _core.Layout]
    ) -> tuple[
        dict[str, list[_core.Layout]],
        dict[str, list[int]],
        dict[str, str],
        dict[str, tuple[float, int]],
        str,
    ]:
        tensors, integers, words, numbers = {}, {}, {}, {}
        variables = call.variables
        absent = _core.Layout("", [], [], 0, 0, -1, -1)
        defaults = {a.name: a.default_value for a in self.arguments if a.name not in named}
        for name, value in (named | defaults).items():
            items = list(value) if isinstance(value, list | tuple) else [value]
            if any(isinstance(item, torch.Tensor) for item in items):
                tensors[name] = [absent if item is None else layouts[id(item)] for item in items]
            elif name in self.numeric and isinstance(value, int | float):
                _, source = variables.get(self.numeric[name], (0, -1))
                numbers[name] = int(value) if type(value) is bool else value, source
            elif isinstance(value, str):
                words[name] = value
            elif all(isinstance(item, int) for item in items):
                integers[name] = [int(item) for item in items]
        if self.name in _PRODUCTS:
            integers["allows_tf32"] = [int(hooks.matmul_precision() == "tf32")]
            integers["allows_fp16_sums"] = [int(hooks.allows_fp16_sums())]
        integers["float8_saturates"] = [int(_float8_saturates())]
        operands = [named[name] for name in _PROMOTED if named.get(name) is not None]
        common = (
            DTYPES[hooks.common_dtype(operands)] if operands and is_pointwise(self.name) else ""
        )
        return tensors, integers, words, numbers, common
