"""The projective transform of images, which XLA lacks. Keras rotates, zooms and shifts with it."""

from anygpu._tensorflow import hooks
from anygpu._tensorflow.checks import Call
from anygpu._tensorflow.writer import Tensor

_FLOAT, _INT32 = hooks.types.DT_FLOAT, hooks.types.DT_INT32
_FARTHEST = 2.0**22
"""Up to here float32 holds a position's halves."""


def _folded(at: Tensor, size: Tensor, mode: bytes) -> Tensor:
    """Brings a position outside the image into it, unless the fill value is to be read there."""
    if mode == b"CONSTANT":
        return at
    distance, is_before, folded = at.op("Abs"), at < 0, at
    if mode == b"REFLECT":
        rest = distance - (distance / (size * 2)).op("Floor") * (size * 2)
        before = (rest > size).op("SelectV2", size * 2 - rest, rest - 1)
        folded = is_before.op(
            "SelectV2", before, (rest >= size).op("SelectV2", size * 2 - rest - 1, rest)
        )
    elif mode == b"WRAP":
        turns = (distance / (size - 1).op("Maximum", 1)).op("Floor")
        after = (at > size - 1).op("SelectV2", at - size * turns, at)
        folded = is_before.op("SelectV2", at + size * (turns + 1), after)
    return folded.op("Maximum", 0).op("Minimum", size - 1)


def _rounded(at: Tensor) -> Tensor:
    """Halves go away from zero."""
    whole = at.op("Abs").op("Floor")
    return (whole + (at.op("Abs") - whole >= 0.5).to(_FLOAT)) * at.op("Sign")


def projective(call: Call) -> list[Tensor]:
    images, matrices, size, fill = call.inputs
    writer, count = call.writer, images.shape[0]
    call.expect(images.rank.equals(4) & (images.op("Size") > 0) & fill.rank.equals(0))
    call.expect(size.rank.equals(1) & size.shape.equals([2]) & (size > 0))
    call.expect(matrices.rank.equals(2) & matrices.shape[1].equals(8))
    call.expect(matrices.shape[0].equals(count) | matrices.shape[0].equals(1))
    height, width = (images.shape[axis].to(_FLOAT) for axis in (1, 2))

    terms = writer.results(
        writer.node("Unpack", matrices.op("Reshape", [-1, 1, 1, 8]), num=8, axis=3)
    )
    rows = writer.op("Range", 0, size[0], 1).to(_FLOAT).op("Reshape", [-1, 1])
    columns = writer.op("Range", 0, size[1], 1).to(_FLOAT)
    depth = terms[6] * columns + terms[7] * rows + 1
    x, y = ((a * columns + b * rows + c) / depth for a, b, c in (terms[:3], terms[3:6]))
    call.check((x.op("Abs") < _FARTHEST) & (y.op("Abs") < _FARTHEST))
    mode = call.attribute("fill_mode").s
    x, y = _folded(x, width, mode), _folded(y, height, mode)

    pixels = images.op("Reshape", writer.op("Pack", [-1, images.shape[3]]))
    first_rows = writer.op("Range", 0, count, 1).op("Reshape", [-1, 1, 1]) * images.shape[1]

    def read(row: Tensor, column: Tensor) -> Tensor:
        is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        number = (first_rows + row.to(_INT32)) * images.shape[2] + column.to(_INT32)
        found = pixels.op("GatherV2", is_inside.op("SelectV2", number, 0), 0)
        return is_inside.op("ExpandDims", -1).op("SelectV2", found, fill.to(images.dtype))

    if call.attribute("interpolation").s == b"NEAREST":
        return [read(_rounded(y), _rounded(x))]

    def between(at: Tensor, before: Tensor, after: Tensor) -> Tensor:
        at = at.op("ExpandDims", -1)
        low = at.op("Floor")
        return (low + 1 - at) * before.to(_FLOAT) + (at - low) * after.to(_FLOAT)

    top, left = y.op("Floor"), x.op("Floor")
    lines = (between(x, read(row, left), read(row, left + 1)) for row in (top, top + 1))
    return [between(y, *lines).to(images.dtype)]
