"""Ops that src/frontends/torch/aten writes as graphs."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import hooks, shapes, stand_ins
from anygpu._torch.fallback import without_our_types
from anygpu._torch.kernel import Arguments, Call, Entry, Kernel, Made, Options
from anygpu._torch.refusals import is_pointwise, refuse_misfits, refuse_overlap
from anygpu._torch.tensors import DTYPES, Given, Shape, blank_like, map_values

_PROMOTED = ("self", "other", "exponent", "min", "max", "end", "weight", "tensor1", "tensor2")
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "recur", "recur_backward")
_ABSENT = _core.Layout("", [], [], 0, 0, -1, -1)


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

    @functools.cached_property
    def _defaults(self) -> Options:
        return {a.name: a.default_value for a in self.arguments}

    def work_out(self, call: Call, arguments: Arguments, options: Options) -> Any:
        refuse_misfits(self.op, arguments, options)
        tensors, first = call.tensors, len(call.cells)
        small = stand_ins.results_of(self.op, self.name, arguments, options)
        outcome = shapes.results_of(self.op, small, arguments, options)
        flat = outcome if type(outcome) in (tuple, list) else [outcome]
        made = [one for one in flat if type(one) is Shape]
        if any(x.dtype not in DTYPES for x in (*tensors, *made)):
            return without_our_types(self.op, outcome, *arguments, **options)

        dtypes = [DTYPES[x.dtype] for x in tensors]
        layouts = call.layouts(dtypes)
        results: list[_core.Layout] = []
        sizes: list[int] = []

        def place(one: Any) -> Any:
            if type(one) is Given:
                refuse_overlap(self.name, tensors[0], tensors[1:])
                results.append(layouts[0])
            if type(one) is not Shape:
                return one
            sizes.append(size := one.bytes_spanned())
            results.append(_core.Layout(DTYPES[one.dtype], one.sizes, one.strides, 0, size, -1, -1))
            return Made(first + len(sizes) - 1, (one.dtype, one.sizes, one.strides, 0))

        template = map_values(place, outcome)
        named = dict(zip(self._defaults, arguments, strict=False)) | options
        # A call holds such a number only as a float, so it is fixed and the entry is not kept.
        huge = {name: v - 2**64 for name, v in named.items() if type(v) is int and v >= 2**63}
        is_unsigned = bool(huge) and all(x.dtype == torch.uint64 for x in made or tensors[:1])
        description, numbered = self._describe(call, named, huge if is_unsigned else {})
        given = {
            name: [_ABSENT if n < 0 else layouts[n] for n in one] for name, one in numbered.items()
        }
        recipe, depends_on_numbers = _core.lower(description, given, results)
        if recipe is None:
            return self.otherwise(arguments, options)
        entry = Entry(recipe, template, first, sizes)
        if not huge:
            call.remember(entry, depends_on_numbers)
            # Where an op reads the storage that it writes, the offsets decide whether it may.
            if small is not None and (small or call.cells.count(call.cells[0]) == 1):
                self._keep_form(call, description, numbered, dtypes, small)
        return entry.run(call)

    def _keep_form(
        self, call: Call, description: _core.Description, numbered: dict[str, list[int]],
        dtypes: list[str], small: list[stand_ins.Result],
    ) -> None:  # fmt: skip
        """Calls that differ only in their sizes are then lowered without this class."""
        results = []
        for dtype, sizes, inner in small:
            if (blank := blank_like(dtype, sizes, [])) is None:
                return
            results.append(_core.FormResult(DTYPES[dtype], blank, inner))
        call.remember_form(_core.Form(description, numbered, dtypes, results))
        self.native.has_forms = True

    def _describe(
        self, call: Call, named: Options, fixed: dict[str, int]
    ) -> tuple[_core.Description, dict[str, list[int]]]:
        """All but the tensors, and by name their numbers among the call's."""
        tensors, integers, words, numbers = {}, {}, {}, {}
        defaults = {name: value for name, value in self._defaults.items() if name not in named}
        count = itertools.count()
        for name, value in (named | defaults).items():
            items = value if isinstance(value, (list, tuple)) else [value]
            if any(isinstance(item, torch.Tensor) for item in items):
                tensors[name] = [-1 if item is None else next(count) for item in items]
            elif name in self.numeric and isinstance(value, (int, float)):
                source = call.variables.get(self.numeric[name], -1)
                numbers[name] = int(value) if type(value) is bool else value, source
            elif isinstance(value, str):
                words[name] = value
            elif all(isinstance(item, int) for item in items):
                integers[name] = list(map(int, items))
        numbers |= {name: (value, -1) for name, value in fixed.items()}
        if self.name in _PRODUCTS:
            integers["allows_tf32"] = [int(hooks.matmul_precision() == "tf32")]
            integers["allows_fp16_sums"] = [int(hooks.allows_fp16_sums())]
        integers["float8_saturates"] = [int(_float8_saturates())]
        common = ""
        if is_pointwise(self.name):
            operands = [named[name] for name in _PROMOTED if named.get(name) is not None]
            common = DTYPES[hooks.common_dtype(operands)] if operands else ""
        cells = len(call.cells)
        return _core.Description(self.name, integers, words, numbers, common, cells), tensors
