"""Ops that ATen lacks, and that src/frontends/torch/aten lowers.

Each function gives the op's results with their types and shapes alone."""

from collections.abc import Callable
from typing import Any

import torch

from anygpu._custom import result_types
from anygpu._torch import hooks

Tensor = Any
ALL: list[Any] = []


def _op(arguments: str, results: int | None = 1) -> Callable[[Callable[..., Any]], Any]:
    """Without a number of results, it returns a list."""
    returns = "Tensor[]" if results is None else f"({', '.join(['Tensor'] * results)})"

    def define(shapes: Callable[..., Any]) -> Any:
        op = hooks.define(f"{shapes.__name__}({arguments}) -> {returns}")
        hooks.implement(op, shapes, "Meta")
        ALL.append(op)
        return op

    return define


@_op("Tensor pivots, int rows")
def order_of_rows(pivots: Tensor, rows: int) -> Tensor:
    """For each row of L U, the row of the matrix that it is."""
    return pivots.new_empty(*pivots.shape[:-1], rows, dtype=torch.int64)


@_op("Tensor logs, Tensor start, Tensor may_skip, Tensor active")
def ctc_paths(logs: Tensor, *_: Tensor) -> Tensor:
    """The logarithms of the sums over all paths, [steps, batch, places]."""
    return logs.new_empty(logs.shape)


@_op(
    "str mode, Tensor inputs, Tensor hidden, Tensor memory, Tensor weights, Tensor? bias, "
    "Tensor? active, bool keeps",
    4,
)
def recur(_mode: str, inputs: Tensor, hidden: Tensor, memory: Tensor, *rest: Any) -> Any:
    """All steps of a recurrent layer. The inputs' products are [steps, directions, batch, gates].

    Gives every hidden state and the last memory. If it `keeps` them, `gates` and `extra` follow."""
    states, keeps = (len(inputs), *hidden.shape), rest[-1]
    kept = [inputs.new_empty(shape if keeps else 0) for shape in (inputs.shape, states)]
    return inputs.new_empty(states), memory.new_empty(memory.shape), *kept


@_op(
    "str mode, Tensor back, Tensor back_memory, Tensor before, Tensor gates, Tensor extra, "
    "Tensor weights, Tensor? active",
    3,
)
def recur_backward(
    _mode: str, back: Tensor, memory: Tensor, _: Tensor, gates: Tensor, *__: Any
) -> Any:
    """The gradients of the inputs' products, and of the first hidden state and memory."""
    return (
        gates.new_empty(gates.shape),
        back.new_empty(memory.shape),
        memory.new_empty(memory.shape),
    )


@_op("Tensor boxes, Tensor scores, float threshold", 2)
def best_boxes(boxes: Tensor, *_: Any) -> Any:
    """The numbers of the boxes that survive suppression, padded, and how many they are."""
    return boxes.new_empty(len(boxes), dtype=torch.int64), boxes.new_empty((), dtype=torch.int64)


@_op("Tensor mask, int count")
def true_positions(mask: Tensor, count: int) -> Tensor:
    """The first so many, in row-major order, and -1 for those that are lacking."""
    return mask.new_empty(count, dtype=torch.int64)


@_op("Tensor self, int dim, Tensor index")
def unchecked_gather(x: Tensor, _dim: int, index: Tensor) -> Tensor:
    """An index that is out of range is clamped."""
    return x.new_empty(index.shape)


@_op("Tensor self, int dim, Tensor index, Tensor src")
def unchecked_scatter_add(x: Tensor, *_: Any) -> Tensor:
    """Likewise."""
    return x.new_empty(x.shape)


@_op("Tensor self, int dim, Tensor index, Tensor src, str reduce")
def unchecked_sorted_scatter(x: Tensor, *_: Any) -> Tensor:
    """As scatter_reduce, for indices that never fall along the dimension."""
    return x.new_empty(x.shape)


@_op("Tensor packed, int bits, Tensor table, Tensor scales, int block, int[] shape")
def look_up_codes(packed: Tensor, *rest: Any) -> Tensor:
    """Each code's number in the table, times its block's scale. A byte's high bits come first."""
    return packed.new_empty(rest[-1], dtype=torch.float32)


@_op("str op, Tensor[] inputs", None)
def custom(op: str, inputs: list[Tensor]) -> list[Tensor]:
    """A user's own op, by its text."""
    types = result_types(op, inputs)
    return [inputs[0].new_empty(shape, dtype=getattr(torch, dtype)) for dtype, shape in types]
