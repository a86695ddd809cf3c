"""Resizing of images, and its gradients, with the pixels and weights that the CPU takes.

XLA takes other nearest pixels, and interpolates by a convolution, which spreads an infinity.
"""

from anygpu._tensorflow import hooks
from anygpu._tensorflow.checks import Call
from anygpu._tensorflow.writer import Tensor

_FLOAT, _INT32 = hooks.types.DT_FLOAT, hooks.types.DT_INT32


def _positions(call: Call, old: Tensor, new: Tensor) -> Tensor:
    """Where each new pixel's centre or corner lies among the old ones. XLA folds these."""
    call.expect((old > 0) & (new > 0))
    corners = int(call.attribute("align_corners").b)
    spare = (new > 1).to(_INT32) * corners
    scale = (old - spare).to(_FLOAT) / (new - spare).to(_FLOAT)
    steps = call.writer.op("Range", 0, new, 1).to(_FLOAT)
    return (steps + 0.5 * bool(call.attribute("half_pixel_centers").b)) * scale


def _nearest(call: Call, old: Tensor, new: Tensor) -> Tensor:
    positions = _positions(call, old, new) + 0.5 * bool(call.attribute("align_corners").b)
    return positions.op("Floor").to(_INT32).op("Minimum", old - 1)


def _neighbours(call: Call, old: Tensor, new: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """The pixels before and after, and the weight of the latter."""
    positions = _positions(call, old, new) - 0.5 * call.attribute("half_pixel_centers").b
    below = positions.op("Floor")
    after = positions.op("Ceil").to(_INT32).op("Minimum", old - 1)
    weight = (positions - below).op("Reshape", [-1] + [1] * (3 - axis))
    return below.to(_INT32).op("Maximum", 0), after, weight


def _expect_images(call: Call, images: Tensor, size: Tensor) -> None:
    call.expect(images.rank.equals(4) & size.shape.equals([2]) & (images.op("Size") > 0))


def _sum_into(values: Tensor, pixels: Tensor, count: Tensor, axis: int) -> Tensor:
    swap = [axis, *(0 if dim == axis else dim for dim in (1, 2, 3))]
    return (
        values.op("Transpose", swap).op("UnsortedSegmentSum", pixels, count).op("Transpose", swap)
    )


def nearest(call: Call) -> list[Tensor]:
    images, size = call.inputs
    _expect_images(call, images, size)
    for axis in (1, 2):
        images = images.op("GatherV2", _nearest(call, images.shape[axis], size[axis - 1]), axis)
    return [images]


def nearest_gradient(call: Call) -> list[Tensor]:
    back, size = call.inputs
    _expect_images(call, back, size)
    for axis in (1, 2):
        old = size[axis - 1]
        back = _sum_into(back, _nearest(call, old, back.shape[axis]), old, axis)
    return [back]


def bilinear(call: Call) -> list[Tensor]:
    images, size = call.inputs[0].to(_FLOAT), call.inputs[1]
    _expect_images(call, images, size)
    resized = images
    for axis in (2, 1):
        *pixels, weight = _neighbours(call, images.shape[axis], size[axis - 1], axis)
        before, after = (resized.op("GatherV2", one, axis) for one in pixels)
        resized = before + (after - before) * weight
    return [resized]


def bilinear_gradient(call: Call) -> list[Tensor]:
    back, images = call.inputs
    call.expect(images.rank.equals(4) & back.rank.equals(4))
    for axis in (1, 2):
        old = images.shape[axis]
        before, after, weight = _neighbours(call, old, back.shape[axis], axis)
        back = _sum_into(back * (1 - weight), before, old, axis) + _sum_into(
            back * weight, after, old, axis
        )
    return [back.to(images.dtype)]
