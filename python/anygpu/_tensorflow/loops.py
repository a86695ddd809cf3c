"""What a loop's counter tells of it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from anygpu._tensorflow import hooks, nodes
from anygpu._tensorflow.analysis import Function
from anygpu._tensorflow.writer import Tensor, Writer

_INT32 = hooks.types.DT_INT32


class Counter(NamedTuple):
    number: int
    """Its place in the loop's state."""
    limit: str
    """A tensor of the condition."""
    step: str
    """A tensor of the body."""


def counters(condition: Function, body: Function) -> Iterator[Counter]:
    """Those that end the loop, whatever else it computes."""
    terms = [condition.returned[0]]
    while terms:
        node = condition.maker(terms.pop())
        if node is not None and node.op == "LogicalAnd":
            terms += nodes.operands(node)
        elif node is not None and node.op == "Less":
            number = condition.source(node.input[0])
            step = None if number is None else body.maker(body.returned[number])
            if (
                number is not None
                and step
                and step.op == "AddV2"
                and body.source(step.input[0]) == number
            ):
                yield Counter(number, node.input[1], step.input[1])


def _most_turns(function: Function, loop: Any, writer: Writer) -> Tensor | None:
    """If that follows from shapes and constants."""
    condition, body = function.callees(loop)

    def operand(number: int) -> Tensor | None:
        is_known = function.follows_from_shapes(loop.input[number])
        return Tensor(writer, loop.input[number], _INT32) if is_known else None

    for number, limit, step in counters(condition, body):
        if condition.dtypes[limit] != _INT32 or not (_integer(body, step) or 0) > 0:
            continue
        source, start = condition.source(limit), operand(number)
        end: Tensor | int | None = _integer(condition, limit)
        if source is not None and body.source(body.returned[source]) == source:
            end = operand(source)
        if start is not None and end is not None:
            return (writer.tensor(end) - start).op("Maximum", 1)
    return None


def _integer(function: Function, tensor: str) -> int | None:
    """The value of a constant scalar."""
    node = function.maker(tensor)
    is_scalar = node and node.op == "Const" and not node.attr["value"].tensor.tensor_shape.dim
    return int(hooks.tensor_value(node.attr["value"].tensor)) if is_scalar else None


def with_capacities(function: Function) -> Function:
    """A loop keeps each turn's values in lists for its gradient. XLA needs their capacity, which
    TensorFlow gives only under jit_compile or with `maximum_iterations`."""
    writer, capacities = Writer.like(function.definition), dict[str, str]()
    writer.prefix = "ocl_capacity"
    for loop in () if function.is_jit else function.order:
        makers = map(function.maker, nodes.operands(loop)) if loop.op in nodes.LOOPS else ()
        lists = [one for one in makers if one and one.op == "EmptyTensorList"]
        lists = [one for one in lists if _integer(function, one.input[1]) == -1]
        if lists and (turns := _most_turns(function, loop, writer)):
            capacities |= {one.name: turns.name for one in lists}
    if not capacities:
        return function
    for node in function.order:
        copy = writer.copy(node)
        if node.name in capacities:
            copy.input[1] = capacities[node.name]
    return function.library.add(writer.definition)
