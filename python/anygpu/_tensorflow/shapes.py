"""Shapes that the CPU refuses, and that XLA would broadcast, overlook or abort on.

These are checked while XLA compiles, and cost nothing when the program runs.
"""

import re

from anygpu._tensorflow import hooks
from anygpu._tensorflow.checks import Call, Rewrite
from anygpu._tensorflow.writer import Tensor


def ranks(*expected: int | None) -> Rewrite:
    """Of the first operands, which also must not be empty. None stands for any rank."""

    def expect(call: Call) -> None:
        for x, rank in zip(call.inputs, expected, strict=False):
            call.expect(x.shape > 0)
            if rank is not None:
                call.expect(x.rank.equals(rank))

    return expect


def alike(call: Call) -> None:
    call.expect_alike(*call.inputs)


def product(call: Call) -> None:
    a, b = call.inputs
    inner = a.shape[-2 if call.attribute("adj_x").b else -1]
    call.expect(inner.equals(b.shape[-1 if call.attribute("adj_y").b else -2]))


def einsum(call: Call) -> None:
    terms = call.attribute("equation").s.decode().partition("->")[0].split(",")
    sizes: dict[str, Tensor] = {}
    for x, term in zip(call.inputs, terms, strict=False):
        first, dots, last = term.partition("...")
        shape, count = x.shape, len(first + last)
        call.expect(x.rank >= count if dots else x.rank.equals(count))
        for dim, label in (*enumerate(first), *enumerate(last, -len(last))):
            if sizes.setdefault(label, size := shape[dim]) is not size:
                call.expect(size.equals(sizes[label]))


def broadcast(call: Call) -> None:
    """XLA also repeats a dimension to a multiple of its size."""
    x, shape = call.inputs
    call.expect(x.shape.to(shape.dtype).op("BroadcastArgs", shape).equals(shape))


def transform(call: Call) -> None:
    x, *lengths = call.inputs
    call.expect((x.rank >= (2 if call.node.op.endswith("2D") else 1)) & (x.op("Size") > 0))
    for length in lengths:
        call.expect(length > (1 if call.node.op.startswith("IR") else 0))


def stitch(call: Call) -> None:
    count = len(call.inputs) // 2
    for indices, rows in zip(call.inputs[:count], call.inputs[count:], strict=True):
        call.expect(
            rows.shape.op("Slice", [0], indices.rank.op("Reshape", [1])).equals(indices.shape)
        )


def diagonals(call: Call) -> None:
    is_set = call.node.op == "MatrixSetDiagV3"
    matrix, numbers = call.inputs[0], call.inputs[2 if is_set else 1]
    call.expect((numbers.op("Size") > 0) & (matrix.op("Size") > 0))
    call.expect((numbers < matrix.shape[-1]) & (numbers + matrix.shape[-2] > 0))
    if not is_set:
        call.expect(call.inputs[2].rank.equals(0))


def system(call: Call) -> None:
    matrix, right = call.inputs
    ranks(None, None)(call)
    call.expect(matrix.rank.equals(right.rank))
    call.expect(
        matrix.shape.op("StridedSlice", [0], [-1], [1]).equals(
            right.shape.op("StridedSlice", [0], [-1], [1])
        )
    )


def batches(call: Call) -> None:
    table, indices = call.inputs[:2]
    for dim in range(call.attribute("batch_dims").i):
        call.expect(table.shape[dim].equals(indices.shape[dim]))


def mirrored_gradient(call: Call) -> None:
    back, margins = call.inputs
    inner = back.shape.to(margins.dtype) - margins.op("Sum", 1)
    call.expect(margins.op("Max", 1) + int(call.attribute("mode").s == b"REFLECT") <= inner)


def batch_norm(call: Call) -> None:
    """In training the mean and the variance may be empty."""
    ranks(None)(call)
    for vector in call.inputs[1:]:
        call.expect(vector.rank.equals(1))


def gradient_of_batch_norm(call: Call) -> None:
    call.expect_alike(*call.inputs[:2])
    call.expect_alike(*call.inputs[2:5])
    ranks(None, None, 1)(call)


def gradient_of_a_layer(call: Call) -> None:
    """The gradient that comes in has the shape of the layer's result. Nothing reads that result."""
    layer = hooks.op_def(re.sub("Grad|Backprop.*", "", call.node.op))
    back, rank = call.inputs[-1], 5 if "3D" in layer.name else 4
    operands = [
        x.op("Fill", call.writer.tensor(0, back.dtype)) if x.dtype != back.dtype else x
        for x in call.inputs[: len(layer.input_arg)]
    ]
    for x in operands:
        call.expect(x.rank.equals(rank) & (x.op("Size") > 0))
    node = call.writer.copy(call.node)
    node.name, node.op = f"{node.name}/ocl_layer", layer.name
    node.input[:] = [x.name for x in operands] + call.awaited
    for name in node.attr.keys() - {formal.name for formal in layer.attr}:
        del node.attr[name]
    pooled = call.inputs[1:-1] if "MaxPool" in layer.name else []
    call.expect_alike(*call.writer.results(node), *pooled, back)
