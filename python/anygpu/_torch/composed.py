"""Ops that are written in other ops. What one records is kept, and recorded again without it."""

import threading
from collections.abc import Callable
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import hooks
from anygpu._torch.fallback import through_the_host
from anygpu._torch.kernel import (
    Arguments,
    Call,
    Entry,
    Kernel,
    Made,
    Options,
)
from anygpu._torch.refusals import refuse_misfits
from anygpu._torch.tensors import (
    DEVICE,
    Given,
    cell_of,
    has_cell,
    is_whole,
    layout_of,
    map_tensors,
    tensors_in,
)


class Composed(Kernel):
    """With no op, the function is a whole graph, and its results may be views."""

    def __init__(self, op: Any, function: Callable[..., Any]) -> None:
        super().__init__(op)
        self._function = function
        self._under_way: set[Any] = set()

    def otherwise(self, arguments: Arguments, options: Options) -> Any:
        return self._function(*arguments, **options)

    def work_out(self, call: Call, arguments: Arguments, options: Options) -> Any:
        if self.op is not None and call.numbers:
            refuse_misfits(self.op, arguments, options)
        # Some of PyTorch's decompositions end in the op that they began with.
        visit = (threading.get_ident(), call.key)
        if visit in self._under_way:
            return through_the_host(self.op, *arguments, **options)
        layouts = list(map(layout_of, call.tensors))
        capture, made = _core.Capture(call), list[int]()
        try:
            self._under_way.add(visit)
            # Autocast has had its say about the op, and the recipe serves with it as without.
            with capture, hooks.without_autocast():
                outcome = self._function(*arguments, **options)
                if outcome is NotImplemented:
                    outcome = through_the_host(self.op, *arguments, **options)
                if any(one.layout != torch.strided for one in tensors_in(outcome)):
                    return outcome
                if self.op is not None:
                    outcome = self._without_views(call, outcome)
                template = map_tensors(lambda result: _place(call, made, result), outcome)
                recipe = capture.recipe(made, self.op.overloadpacket.__name__ if self.op else "")
        finally:
            self._under_way.discard(visit)
        is_plain = all(
            t.device == DEVICE and not t.is_conj() and not t.is_neg() for t in tensors_in(outcome)
        )
        # A recipe cannot resize an `out=`.
        is_plain = is_plain and layouts == list(map(layout_of, call.tensors))
        if recipe is not None and is_plain:
            entry = Entry(recipe, template, len(call.cells), list(map(_core.cell_bytes, made)))
            call.remember(entry, True)
        return outcome

    def _without_views(self, call: Call, outcome: Any) -> Any:
        """A new tensor must share its storage with no other."""
        written = call.tensors if hooks.schema(self.op).is_mutable else []
        cells = list(call.cells)

        def own(result: Any) -> Any:
            if any(result is tensor for tensor in written):
                return result
            result = result.to(DEVICE).resolve_conj().resolve_neg()
            if cell_of(result) in cells or not is_whole(result):
                result = result.clone()
            cells.append(cell_of(result))
            return result.detach()

        return map_tensors(own, outcome)


def recorded(function: Callable[..., Any]) -> Composed:
    """An op that reads a value runs its Python on every call, but for the parts marked with this.
    They take tensors and plain values, and read none."""
    return Composed(None, function)


def _place(call: Call, made: list[int], result: Any) -> Given | Made | None:
    for number, tensor in enumerate(call.tensors):
        if tensor is result:
            return Given(number)
    if not has_cell(result.untyped_storage()):
        return None
    cell = cell_of(result)
    if cell not in call.cells and cell not in made:
        made.append(cell)
    return Made([*call.cells, *made].index(cell), layout_of(result))
