"""Calls of an op, remembered by their signature, so that each is worked out only once."""

import functools
import traceback
from dataclasses import dataclass
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import generators, hooks, imports
from anygpu._torch.tensors import (
    DEVICE,
    Given,
    blank_bytes,
    blank_like,
    covers,
    has_cell,
    layout_of,
    map_values,
    tensor_on,
)

_Tensor = torch.Tensor
Call = _core.Call
_TAKES_NUMBER = ("Tensor", "number", "float", "Optional[number]")
_NONE = -1
# Gradients are masked with these. Attention skips what a mask hides only if it can see the zero.
_FILLS = ("aten::masked_fill.Scalar", "aten::scalar_tensor")


@dataclass(frozen=True, slots=True)
class Made:
    """A result. Its cell is counted among the call's, and then among the new ones."""

    cell: int
    layout: tuple[Any, Any, Any, int]


class Entry(_core.Entry):
    """`results` are the op's, with Made and Given for tensors; `sizes` those of new cells."""

    __slots__ = ("_results",)

    def __init__(self, recipe: _core.Recipe, results: Any, first: int, sizes: list[int]) -> None:
        blanks: dict[int, _core.Blank] = {}

        def choose(one: Any) -> Any:
            """A result that is all of a new cell is made with the cell. Others view it."""
            if type(one) is not Made or one.cell < first or one.cell in blanks:
                return one
            blank = blank_like(*one.layout[:3])
            if blank is None or not covers(one.layout, sizes[one.cell - first]):
                return one
            blanks[one.cell] = blank
            return Given(one.cell)

        self._results = results = map_values(choose, results)
        flat = results if type(results) is tuple else () if results is None else (results,)
        is_flat = all(one is None or type(one) is Given for one in flat)
        super().__init__(
            recipe,
            [blanks.get(cell) or blank_bytes(size) for cell, size in enumerate(sizes, first)],
            [_NONE if one is None else one.number for one in flat] if is_flat else None,
        )

    def run(self, call: Call) -> Any:
        tensors, results = call.tensors + call.apply(self), self._results
        if type(results) is Given:
            return tensors[results.number]

        def build(one: Any) -> Any:
            if type(one) is Made:
                return tensor_on(tensors[one.cell].untyped_storage(), *one.layout)
            return tensors[one.number] if type(one) is Given else one

        return map_values(build, results)


Arguments = tuple[Any, ...]
Options = dict[str, Any]


def _is_pytorchs(error: BaseException) -> bool:
    """Whether one of PyTorch's checks of its arguments raised it, as it would on the CPU."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals is vars(torch)


class Kernel:
    """Subclasses say how a new signature is worked out."""

    def __init__(self, op: Any = None) -> None:
        self.op, self.native = op, _core.Op()

    @functools.cached_property
    def arguments(self) -> list[Any]:
        return list(hooks.schema(self.op).arguments) if self.op else []

    @functools.cached_property
    def numeric(self) -> dict[str, int]:
        """The positions of the arguments whose numbers may change from call to call."""
        formals = {n: a for n, a in enumerate(self.arguments) if str(a.type) in _TAKES_NUMBER}
        fixed = {n: a.default_value for n, a in formals.items()}
        if self.op and self.op.name() in _FILLS:
            fixed[max(formals)] = 0
        self.native.set_numeric(
            {n: v if type(v) in (int, float) else None for n, v in fixed.items()}
        )
        return {a.name: position for position, a in formals.items()}

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        settings = hooks.matmul_precision(), hooks.allows_fp16_sums(), torch.get_default_dtype()
        call = Call(self.native, arguments, options, self.numeric, settings)
        if not call.is_plain:
            return self.with_plain_arguments(arguments, options)
        if (entry := call.find()) is not None:
            return entry.run(call)
        try:
            return imports.keeping_them_whole(self.work_out, call, arguments, options)
        except TypeError as error:
            if _is_pytorchs(error):
                raise
            # An operator takes a TypeError for "try the other operand", and `==` then gives False.
            raise RuntimeError(f"{self.op or 'a compiled graph'}: {error}") from error

    def work_out(self, call: Call, arguments: Arguments, options: Options) -> Any:
        raise NotImplementedError

    def otherwise(self, arguments: Arguments, options: Options) -> Any:
        """The op on arguments that no recipe can take."""
        raise NotImplementedError

    def with_plain_arguments(self, arguments: Arguments, options: Options) -> Any:
        if self.op is None:
            return self.otherwise(arguments, options)
        if options.get("generator") is not None:
            return self._with_generator(arguments, options)
        formals = {formal.name: formal for formal in self.arguments}
        named = dict(zip(formals, arguments, strict=False)) | options
        if any(isinstance(value, torch.Generator) for value in arguments):
            return self._with_generator((), named)
        if any(type(v) is complex and str(formals[n].type) != "Tensor" for n, v in named.items()):
            return self.otherwise(arguments, options)
        plain = {name: map_values(self._plain, value) for name, value in named.items()}
        for name, value in named.items():
            if formals[name].is_write and isinstance(value, _Tensor) and plain[name] is not value:
                raise self._misplaced(value)
        given = list(plain.values())[: len(arguments)]
        return self(*given, **{name: plain[name] for name in options})

    def _with_generator(self, arguments: Arguments, options: Options) -> Any:
        with generators.drawing_from(options["generator"]):
            if not arguments:
                positional = [
                    a.name for a in self.arguments if not a.kwarg_only and a.name in options
                ]
                options = options | {"generator": None}
                return self(*map(options.pop, positional), **options)
            return self(*arguments, **options | {"generator": None})

    def _misplaced(self, tensor: Any) -> RuntimeError:
        return RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{DEVICE} and {tensor.device}! (in {self.op.name()})"
        )

    def _plain(self, value: Any) -> Any:
        if type(value) is complex:
            return torch.tensor(value, dtype=torch.complex64, device="cpu").to(DEVICE)
        if not isinstance(value, _Tensor):
            return value
        if value.device != DEVICE:
            if value.dim() > 0 or value.device.type != "cpu":
                raise self._misplaced(value)
            if value.is_complex():
                return value.to(DEVICE)
            return torch.scalar_tensor(value.item(), dtype=value.dtype, device=DEVICE)
        if not has_cell(value.untyped_storage()):
            raise RuntimeError("a tensor on 'ocl' cannot be made from an address")
        return resolved(value)


def resolved(tensor: Any) -> Any:
    """With a pending conjugation or negation carried out."""
    if not tensor.is_conj() and not tensor.is_neg():
        return tensor
    plain = tensor_on(tensor.untyped_storage(), *layout_of(tensor))
    plain = plain.conj_physical() if tensor.is_conj() else plain
    return -plain if tensor.is_neg() else plain
