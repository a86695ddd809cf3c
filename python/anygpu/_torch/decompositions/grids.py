"""Sampling a picture or a volume at the points of a grid."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from anygpu._torch.decompositions.table import Tensor, defines, widened
from anygpu._torch.own_ops import unchecked_gather, unchecked_scatter_add

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_SHARPNESS = -0.75
# With more, the sort takes little of the time, and the cells would take much memory.
_MOST_CHANNELS_IN_CELLS = 8


class _Corner(NamedTuple):
    """One of the pixels that each point reads, in one dimension or in several."""

    place: Tensor
    is_inside: Tensor
    weight: Tensor
    slopes: list[Tensor]
    """Of the weight, by each of the grid's coordinates, if they are wanted."""

    def and_in(self, other: "_Corner") -> "_Corner":
        slopes = [one * other.weight for one in self.slopes]
        slopes += [one * self.weight for one in other.slopes]
        is_inside = self.is_inside & other.is_inside
        return _Corner(self.place + other.place, is_inside, self.weight * other.weight, slopes)


class _Line:
    """A dimension of the input, and where the points lie along it."""

    def __init__(self, unit: Tensor, size: int, mode: int, padding: int, aligned: bool) -> None:
        self.size, self._mode, self._padding, self._aligned = size, mode, padding, aligned
        self._unpadded = (unit + 1) / 2 * (size - 1) if aligned else ((unit + 1) * size - 1) / 2
        self._source = self._unpadded if mode == _CUBIC else self._padded(self._unpadded)
        self.first = self._source.round() if mode == _NEAREST else self._source.floor()

    def _reflected(self, at: Tensor) -> tuple[Tensor, Tensor]:
        """And whether it then runs the same way."""
        low, span = (0, self.size - 1) if self._aligned else (-0.5, self.size)
        turn = (at - low).abs().fmod(2 * span) if span else at * 0
        return torch.where(turn < span, turn, 2 * span - turn) + low, (at < low) != (turn < span)

    def _padded(self, at: Tensor) -> Tensor:
        at = self._reflected(at)[0] if self._padding == _REFLECTION else at
        return at if self._padding == _ZEROS else at.clamp(0, self.size - 1)

    def _slope(self) -> Tensor:
        """Of the source, by the grid's coordinate."""
        slope = torch.full_like(self._source, (self.size - self._aligned) / 2)
        if self._mode == _CUBIC or self._padding == _ZEROS:
            return slope
        if self._padding == _REFLECTION:
            slope = torch.where(self._reflected(self._unpadded)[1], slope, -slope)
        return torch.where((self._source <= 0) | (self._source >= self.size - 1), 0, slope)

    def _taps(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each one's pixel, its share, and the slope of that by the source."""
        part, a = self._source - self.first, _SHARPNESS
        if self._mode == _NEAREST:
            yield self.first, torch.ones_like(part), 0
        elif self._mode == _LINEAR:
            yield from ((self.first, 1 - part, -1), (self.first + 1, part, 1))
        else:
            for shift, d in ((-1, 1 + part), (0, part), (1, 1 - part), (2, 2 - part)):
                if shift in (0, 1):
                    share, rise = (
                        ((a + 2) * d - a - 3) * d * d + 1,
                        (3 * (a + 2) * d - 2 * a - 6) * d,
                    )
                else:
                    share, rise = (((d - 5) * d + 8) * d - 4) * a, ((3 * d - 10) * d + 8) * a
                yield self._padded(self.first + shift), share, rise if shift <= 0 else -rise

    def corners(self, stride: int, has_slopes: bool) -> list[_Corner]:
        corners, slopes = [], [self._slope()] if has_slopes else []
        for at, share, rise in self._taps():
            is_inside = (at >= 0) & (at < self.size)
            place = torch.where(is_inside, at, 0).int() * stride
            corners.append(_Corner(place, is_inside, share, [rise * one for one in slopes]))
        return corners


def _lines(x: Tensor, grid: Tensor, channels: int, *how: Any) -> list[_Line]:
    """Their tensors are [batch, channels, points]."""
    if grid.dim() != x.dim() or grid.shape[-1] != x.dim() - 2 or len(grid) != len(x):
        raise RuntimeError(
            f"grid_sampler(): a grid of {list(grid.shape)} does not fit an input of {list(x.shape)}"
        )
    units = grid.flatten(1, -2)[:, None].expand(-1, channels, -1, -1).unbind(-1)[::-1]
    return [_Line(widened(unit), size, *how) for unit, size in zip(units, x.shape[2:], strict=True)]


def _corners(lines: list[_Line], has_slopes: bool = False) -> list[_Corner]:
    own = lines[0].corners(math.prod(line.size for line in lines[1:]), has_slopes)
    if len(lines) == 1:
        return own
    return [a.and_in(b) for a, b in itertools.product(own, _corners(lines[1:], has_slopes))]


def _taken(x: Tensor, corners: list[_Corner]) -> list[Tensor]:
    pixels = widened(x).flatten(2)
    return [unchecked_gather(pixels, 2, one.place.expand(-1, x.shape[1], -1)) for one in corners]


def _weighed(corners: list[_Corner], values: list[Tensor], sloped: int | None = None) -> Tensor:
    """Or the slope of that sum along a dimension."""
    terms = (
        torch.where(
            one.is_inside, value * (one.weight if sloped is None else one.slopes[sloped]), 0
        )
        for one, value in zip(corners, values, strict=True)
    )
    return functools.reduce(operator.add, terms)


@defines("grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool) -> Tensor:
    # To find a point anew for each channel takes less time than to store what was found.
    corners = _corners(_lines(x, grid, x.shape[1], mode, padding, aligned))
    return _weighed(corners, _taken(x, corners)).view(*x.shape[:2], *grid.shape[1:-1]).to(x.dtype)


def _added(count: int, places: Tensor, terms: Tensor) -> Tensor:
    """Along the middle dimension, so that what goes to one place lies together."""
    zeros = terms.new_zeros(len(terms), count, terms.shape[2])
    return unchecked_scatter_add(zeros, 1, places.expand(terms.shape), terms)


def _spread(back: Tensor, lines: list[_Line], corners: list[_Corner], is_linear: bool) -> Tensor:
    """The gradient of the input, with its channels last."""
    sizes = [line.size for line in lines]

    def of_all(parts: Iterable[Tensor]) -> Tensor:
        return torch.stack([part[:, 0] for part in parts], 2)[..., None]

    terms = back.mT[:, :, None] * of_all(one.weight for one in corners)
    terms = torch.where(of_all(one.is_inside for one in corners), terms, 0)
    if (
        not is_linear
        or back.shape[1] > _MOST_CHANNELS_IN_CELLS
        or 2 * back.shape[2] < math.prod(sizes)
    ):
        places = of_all(one.place for one in corners).flatten(1, 2)
        return _added(math.prod(sizes), places, terms.flatten(1, 2))
    # A point is one update of the *cell* between its corners, so far fewer places are sorted.
    cell: Tensor = 0
    for line in lines:
        cell = cell * (line.size + 1) + (line.first + 1).nan_to_num(0).clamp(0, line.size).int()
    cells = [size + 1 for size in sizes]
    sums = _added(math.prod(cells), cell.mT, terms.flatten(2)).view(
        len(back), *cells, *terms.shape[2:]
    )
    sides = itertools.product((slice(1, None), slice(-1)), repeat=len(lines))
    return functools.reduce(
        operator.add, (sums[:, *side, n] for n, side in enumerate(sides))
    ).flatten(1, -2)


@defines("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sampler_backward(
    back: Tensor, x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool,
    wanted: list[bool],
) -> tuple[Tensor, Tensor]:  # fmt: skip
    back, of_x, of_grid = widened(back).flatten(2), None, grid.new_zeros(grid.shape)
    corners = _corners(lines := _lines(x, grid, 1, mode, padding, aligned), mode != _NEAREST)
    if wanted[0]:
        of_x = _spread(back, lines, corners, mode == _LINEAR)
        of_x = of_x.mT.contiguous().view(x.shape).to(x.dtype)
    if mode != _NEAREST:
        products = [(one * back).sum(1, keepdim=True) for one in _taken(x, corners)]
        slopes = [_weighed(corners, products, dim) for dim in reversed(range(len(lines)))]
        of_grid = torch.stack(slopes, -1).view(grid.shape).to(grid.dtype)
    return of_x, of_grid
