"""Resizing, adaptive pooling and padding. Most treat one dimension after the other: each
result along it is a weighted sum of a few elements, and the gradient is the transposed sum."""

import itertools
import math
import struct
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import torch

from anygpu._torch.decompositions.table import (
    Function,
    Tensor,
    along,
    aten,
    count_to,
    defines,
    widened,
)
from anygpu._torch.own_ops import unchecked_gather, unchecked_scatter_add

# Beyond it, float32 positions are too coarse to say which results read a pixel.
_LONGEST_GATHERED = 2**20


class Taps(NamedTuple):
    """Each is [taps, results]. Without weights there is one tap, and `at` is a vector."""

    at: Tensor
    weights: Tensor = None
    are_read: Tensor = None
    """Where results have different numbers of taps. A zero weight would pass a NaN on."""

    def weigh(self, x: Tensor, dim: int) -> Tensor:
        """The taps and the results are the dimensions `dim` and `dim + 1` of `x`."""
        shape = *self.weights.shape, *[1] * (x.dim() - dim - 2)
        terms = x * self.weights.reshape(shape)
        return (
            terms if self.are_read is None else torch.where(self.are_read.reshape(shape), terms, 0)
        )

    def transposed(self, old: int, most: int) -> "Taps":
        """The taps of the gradient. Positions ascend, and at most `most` results read a pixel."""
        at = self.at.reshape(-1, self.at.shape[-1])
        pixels, new = count_to(old, at, at.dtype), at.shape[1]
        results = torch.searchsorted(at[-1], pixels, out_int32=True)
        results = results + count_to(min(most, new), at, torch.int32)[:, None]
        kept = results.clamp(max=new - 1)

        def of_results(table: Tensor) -> Tensor:
            return aten._unsafe_index(table, [None, kept])

        meets = (of_results(at) == pixels) & (results < new)
        shares = 1.0 if self.weights is None else of_results(self.weights)
        return Taps(kept, torch.where(meets, shares, 0).sum(0), meets.any(0))


class Line(NamedTuple):
    """A dimension that is resized."""

    old: int
    new: int
    aligned: bool
    scale: float | None
    is_gradient: bool
    is_general: bool
    """Whether the CPU takes its kernel for any layout."""

    def ratio(self) -> Fraction:
        if self.aligned:
            return Fraction(self.old - 1, self.new - 1) if self.new > 1 else Fraction(0)
        return Fraction(1 / self.scale) if self.scale else Fraction(self.old, self.new)

    def most_readers(self, taps: int) -> int:
        """Of one pixel, with room for rounding. The last is read by all that lie beyond it."""
        if not self.ratio():
            return self.new
        reach = taps + (taps == 2) / 2  # What lies before the first middle reads two pixels too.
        spacing = float(1 / self.ratio())
        return math.ceil(max(reach * spacing, self.new - (self.old - taps) * spacing)) + 2


def _resample(x: Tensor, lines: list[Taps]) -> Tensor:
    dtype = x.dtype
    for dim, taps in zip(range(x.dim() - 1, -1, -1), reversed(lines), strict=False):
        x = aten._unsafe_index(x, [None] * dim + [taps.at])
        if taps.weights is not None:
            x = _weigh_bytes(x, taps, dim) if dtype == torch.uint8 else taps.weigh(x, dim).sum(dim)
    return x.to(dtype)


def _weigh_bytes(x: Tensor, taps: Taps, dim: int) -> Tensor:
    """As in Pillow: weights of 16 bits, one for each pixel, and a byte after each dimension."""
    is_same = taps.at[:, None] == taps.at
    is_first = is_same.int().argmax(1) == count_to(len(taps.at), x)[:, None]
    weights = torch.where(is_first, torch.where(is_same, taps.weights, 0).sum(1), 0)
    bits = (weights.max() * (2 << count_to(22, x, torch.int32)) < 2**15 - 0.5).sum(
        dtype=torch.int32
    )
    whole = (weights.abs() * (1 << bits) + 0.5).int() * weights.sign().int()
    total = Taps(taps.at, whole).weigh(x, dim).sum(dim, dtype=torch.int32)
    return ((total + (1 << bits - 1)) >> bits).clamp(0, 255).to(torch.uint8)


def _resample_back(back: Tensor, sizes: list[int], lines: list[Taps]) -> Tensor:
    dtype = back.dtype
    for dim, taps in enumerate(lines, back.dim() - len(lines)):
        if taps.weights is not None:
            back = taps.weigh(back.unsqueeze(dim), dim).flatten(dim, dim + 1)
        zeros = back.new_zeros(*back.shape[:dim], sizes[dim], *back.shape[dim + 1 :])
        back = aten._unsafe_index_put(zeros, [None] * dim + [taps.at.reshape(-1)], back, True)
    return back.to(dtype)


def _grid(count: int, like: Tensor) -> Tensor:
    return count_to(count, like, torch.promote_types(like.dtype, torch.float32))


def _centres(like: Tensor, line: Line, shift: float = 0) -> Tensor:
    """Where the middle of each result lies among the old pixels, plus `shift`, which is 0 or -1/2.
    It is rounded once, as by the CPU's fused product and sum, since that decides between pixels."""
    ratio = float(line.ratio())
    if like.dtype == torch.float64 or not shift or not 2**-30 < ratio < 2**20:
        return (_grid(line.new, like) + 0.5) * ratio + shift
    above, below = struct.unpack("f", struct.pack("f", ratio))[0].as_integer_ratio()
    whole = count_to(line.new, like, torch.int64 if 2 * line.new * above >= 2**31 else torch.int32)
    return ((2 * whole + 1) * above - below).float() * (0.5 / below)


def _nearest(is_exact: bool) -> Callable[..., Taps]:
    """The CPU has two kernels, which round differently: one is for any layout, and the other for
    small images, for channels that lie last, and for gradients."""

    def taps(like: Tensor, line: Line) -> Taps:
        if not line.is_general:
            like = like.new_empty(0, dtype=torch.float32)
        if is_exact:
            source = (
                _centres(like, line, -0.5).clamp(min=0) + 0.5
                if line.is_general
                else _centres(like, line)
            )
        else:
            is_simple = not line.is_general and line.new in (line.old, 2 * line.old)
            source = _grid(line.new, like) * float(
                line.old / line.new if is_simple else line.ratio()
            )
        return Taps(source.float().int().clamp(max=line.old - 1))

    return taps


def _takes_general_kernel(x: Tensor, new: list[int]) -> bool:
    if len(new) == 1:
        return True
    layout = torch.channels_last if len(new) == 2 else torch.channels_last_3d
    is_last = x.is_contiguous(memory_format=layout) and x.shape[1] > 3
    return not is_last and (len(new) == 3 or sum(new) > 128)


def _cubic(distance: Tensor, a: float) -> Tensor:
    d = distance.abs()
    far = torch.where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0)
    return torch.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)


def _hat(distance: Tensor) -> Tensor:
    return (1 - distance.abs()).clamp(min=0)


def _exact_distances(at: Tensor, line: Line, has_half: bool) -> Tensor:
    """From each result's middle to its taps. The CPU has the weights of bytes from float64, and
    float32 holds too few digits of a position for them."""
    above, below = line.ratio().limit_denominator(2**30).as_integer_ratio()
    twice = (2 * at.long() + has_half) * below - (2 * count_to(line.new, at) + has_half) * above
    return twice.float() / (2 * below)


def _interpolating(reach: int) -> Callable[..., Taps]:
    def taps(like: Tensor, line: Line) -> Taps:
        if line.old == line.new and (reach == 1 or like.dtype == torch.uint8):
            return Taps(count_to(line.old, like))
        source = (
            _grid(line.new, like) * float(line.ratio())
            if line.aligned
            else _centres(like, line, -0.5)
        )
        source = source.clamp(min=0) if reach == 1 else source
        first = source.float().floor().clamp(max=line.old - 1)
        at = first + (_grid(2 * reach, like) + 1 - reach)[:, None]
        distances = source.clamp(max=line.old) - at
        if like.dtype == torch.uint8:
            is_inside = (source > 0) & (source < line.old) if reach == 1 else source < line.old
            distances = torch.where(
                is_inside, _exact_distances(at, line, not line.aligned), distances
            )
        weights = _hat(distances) if reach == 1 else _cubic(distances, -0.75)
        return Taps(at.int().clamp(0, line.old - 1), weights)

    return taps


def _smoothing(reach: int, kernel: Function) -> Callable[..., Taps]:
    def taps(like: Tensor, line: Line) -> Taps:
        if line.old == line.new and not line.is_gradient:
            return Taps(count_to(line.old, like))
        width, centre = max(float(line.ratio()), 1.0), _centres(like, line)
        first = (centre - reach * width + 0.5).trunc().clamp(min=0)
        at = first + _grid(2 * math.ceil(reach * width) + 1, like)[:, None]
        are_read = at < (centre + reach * width + 0.5).trunc().clamp(max=line.old)
        distances = (
            _exact_distances(at, line, True) if like.dtype == torch.uint8 else at - centre + 0.5
        )
        weights = torch.where(are_read, kernel(distances / width), 0)
        total = weights.sum(0)
        weights = weights / torch.where(total == 0, 1, total)
        return Taps(at.int().clamp(max=line.old - 1), weights, are_read)

    return taps


def _define_resizing(name: str, taps: Callable[..., Taps], has_alignment: bool) -> None:
    def lines(
        like: Tensor, sizes: list[int], new: list[int], rest: tuple[Any, ...], is_gradient: bool
    ) -> list[Line]:
        aligned, scales = (rest[0], rest[1:]) if has_alignment else (False, rest)
        each = zip(sizes[2:], new, itertools.chain(scales, itertools.repeat(None)), strict=False)
        how = is_gradient, not is_gradient and _takes_general_kernel(like, new)
        return [Line(old, count, aligned, scale, *how) for old, count, scale in each]

    def forward(x: Tensor, new: list[int], *rest: Any) -> Tensor:
        if x.dim() != len(new) + 2 or min(*new, *x.shape[1:]) <= 0:
            raise RuntimeError(f"{name} cannot resize {list(x.shape)} to {new}")
        return _resample(x, [taps(x, one) for one in lines(x, x.shape, new, rest, False)])

    def backward(back: Tensor, new: list[int], sizes: list[int], *rest: Any) -> Tensor:
        if has_alignment and list(sizes[2:]) == list(new):
            return back
        pairs = [(line, taps(back, line)) for line in lines(back, sizes, new, rest, True)]
        if name.endswith("_aa") or max(new) > _LONGEST_GATHERED:
            return _resample_back(back, sizes, [one for _, one in pairs])
        turned = [
            one.transposed(line.old, line.most_readers(one.at.numel() // line.new))
            for line, one in pairs
        ]
        return _resample(back, turned)

    if hasattr(aten, name):
        defines(getattr(aten, name).default)(forward)
        defines(f"{name}_backward")(backward)


for _dims, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _define_resizing(f"upsample_nearest{_dims}d", _nearest(is_exact=False), False)
    _define_resizing(f"_upsample_nearest_exact{_dims}d", _nearest(is_exact=True), False)
    _define_resizing(f"upsample_{_linear}{_dims}d", _interpolating(1), True)
_define_resizing("upsample_bicubic2d", _interpolating(2), True)
_define_resizing("_upsample_bilinear2d_aa", _smoothing(1, _hat), True)
_define_resizing("_upsample_bicubic2d_aa", _smoothing(2, lambda d: _cubic(d, -0.5)), True)
_define_resizing(
    "_upsample_lanczos2d_aa",
    _smoothing(3, lambda d: torch.where(d.abs() < 3, d.sinc() * (d / 3).sinc(), 0)),
    True,
)


def _bins(like: Tensor, old: int, new: int) -> tuple[Tensor, Tensor]:
    """The positions in each of an adaptive pooling's bins, and whether they are inside it."""
    number = count_to(new, like)
    start, end = number * old // new, ((number + 1) * old + new - 1) // new
    at = start + count_to(-(-old // new) + (old % new != 0), like)[:, None]
    return torch.minimum(at, end - 1), at < end


def _averaging(like: Tensor, sizes: Any, new: Any) -> list[Taps]:
    bins = [_bins(like, old, count) for old, count in zip(sizes[-len(new) :], new, strict=True)]
    dtype = torch.promote_types(like.dtype, torch.float32)
    return [Taps(at, inside.to(dtype) / inside.sum(0), inside) for at, inside in bins]


@defines("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_avg_pool(x: Tensor, new: list[int]) -> Tensor:
    if 0 in new:
        return x.new_empty(*x.shape[: -len(new)], *new)
    if any(old % count for old, count in zip(x.shape[-len(new) :], new, strict=True)):
        return _resample(x, _averaging(x, x.shape, new))
    pool = aten.avg_pool2d if len(new) == 2 else aten.avg_pool3d
    return pool(x, [old // count for old, count in zip(x.shape[-len(new) :], new, strict=True)])


def _pool_by_positions(x: Tensor, lines: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Each line is [..., results, taps], with the batch's dimensions or none in front."""
    count, place = len(lines), x.new_zeros((), dtype=torch.int64)
    for dim, line in enumerate(lines):
        shape = [1] * (2 * count)
        shape[dim], shape[count + dim] = line.shape[-2:]
        place = place * x.shape[dim - count] + line.reshape(*line.shape[:-2], *shape)
    place = place.flatten(-count).expand(*x.shape[:-count], *[-1] * (count + 1))
    windows = unchecked_gather(x.flatten(-count), -1, place.flatten(-count - 1)).view(place.shape)
    values, taps = windows.max(-1, keepdim=True)
    return values.squeeze(-1), unchecked_gather(place, -1, taps).squeeze(-1)


@defines("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(x: Tensor, new: list[int]) -> tuple[Tensor, Tensor]:
    return _pool_by_positions(
        x, [_bins(x, old, n)[0].T for old, n in zip(x.shape[-len(new) :], new, strict=True)]
    )


@defines("fractional_max_pool2d", "fractional_max_pool3d")
def fractional_max_pool(
    x: Tensor, taps: list[int], new: list[int], samples: Tensor
) -> tuple[Tensor, Tensor]:
    samples = samples if x.dim() == len(new) + 2 else samples[0]
    samples = samples.flip(-1) if len(new) == 2 else samples
    lines = []
    for dim, (old, size, count) in enumerate(zip(x.shape[-len(new) :], taps, new, strict=True)):
        if count + size - 1 > old:
            raise RuntimeError(
                f"fractional_max_pool: {count} windows of {size} do not fit into {old}"
            )
        number, shift, step = (
            count_to(count, x),
            samples[..., dim, None],
            samples.new_full((), (old - size) / max(count - 1, 1)),
        )
        starts = ((number + shift) * step).long() - (shift * step).long()
        starts = torch.where(number == count - 1, old - size, starts.clamp(max=old - size))
        lines.append(starts[..., None] + count_to(size, x))
    return _pool_by_positions(x, lines)


def _define_pooling_gradients(dims: int) -> None:
    @defines(f"_adaptive_avg_pool{dims}d_backward")
    def average(back: Tensor, x: Tensor) -> Tensor:
        return _resample_back(back, x.shape, _averaging(x, x.shape, back.shape[-dims:]))

    @defines(f"adaptive_max_pool{dims}d_backward", f"fractional_max_pool{dims}d_backward")
    def maximum(back: Tensor, x: Tensor, *rest: Any) -> Tensor:
        zeros = back.new_zeros(x.shape).flatten(-dims)
        return unchecked_scatter_add(zeros, -1, rest[-1].flatten(-dims), back.flatten(-dims)).view(
            x.shape
        )


_define_pooling_gradients(2)
_define_pooling_gradients(3)


@defines(*(f"replication_pad{dims}d_backward" for dims in (1, 2, 3)))
def replication_pad_backward(back: Tensor, x: Tensor, edges: list[int]) -> Tensor:
    back = widened(back)
    for dim in range(-len(edges) // 2, 0):
        low, size = edges[-2 * dim - 2], x.shape[dim]
        before, inner, after = back.tensor_split([max(low, 0), max(low + size, 0)], dim)
        unread = min(max(-low, 0), size)
        back = aten.constant_pad_nd(
            inner, [0, 0] * (-dim - 1) + [unread, size - unread - inner.shape[dim]]
        )
        at = along(count_to(size, x, torch.int32), dim, x.dim())
        for edge, copies in ((0, before), (size - 1, after)):
            if copies.shape[dim]:
                back = torch.where(at == edge, back + copies.sum(dim, keepdim=True), back)
    return back.to(x.dtype)
