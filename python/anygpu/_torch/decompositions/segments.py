"""Reductions over runs of given lengths, as graph networks pool their nodes."""

import math
from typing import Any

import torch

from anygpu._torch.decompositions.table import Tensor, aten, count_to, defines, widened
from anygpu._torch.own_ops import unchecked_gather, unchecked_sorted_scatter

# PyTorch's scatter for each, and what that starts from.
_SCATTERS = {
    "sum": ("sum", 0),
    "mean": ("sum", 0),
    "prod": ("prod", 1),
    "max": ("amax", -math.inf),
    "amax": ("amax", -math.inf),
    "min": ("amin", math.inf),
    "amin": ("amin", math.inf),
}


class Segments:
    """What lies before the first segment or after the last goes into a place of its own."""

    def __init__(self, x: Tensor, lengths: Tensor, offsets: Tensor) -> None:
        if offsets is None:
            offsets = torch.nn.functional.pad(lengths.cumsum(-1), (1, 0))
        self.axis, self.count = offsets.dim() - 1, offsets.shape[-1] - 1
        lines, rest = x.shape[: self.axis + 1], [1] * (x.dim() - offsets.dim())
        at = count_to(lines[-1], x).expand(lines).contiguous()
        # A bisection's result never falls as the value grows, whatever order the offsets are in.
        self.numbers = torch.searchsorted(
            offsets.long().contiguous(), at, right=True, out_int32=True
        )
        self.places = self.numbers.view(*lines, *rest).expand(x.shape)
        self.sizes = offsets.diff().view(*lines[:-1], self.count, *rest)

    def reduced(self, x: Tensor, scatter: str, start: float) -> Tensor:
        shape = [*x.shape[: self.axis], self.count + 2, *x.shape[self.axis + 1 :]]
        starts, places = x.new_full(shape, start), self.places[tuple(map(slice, x.shape))]
        totals = unchecked_sorted_scatter(starts, self.axis, places, x, scatter)
        return totals.narrow(self.axis, 1, self.count)

    def spread(self, totals: Tensor) -> Tensor:
        """To each element its segment's total, or 0."""
        ends = [0, 0] * (totals.dim() - self.axis - 1) + [1, 1]
        return unchecked_gather(torch.nn.functional.pad(totals, ends), self.axis, self.places)

    def counted(self, marks: Tensor) -> Tensor:
        return self.spread(self.reduced(marks.int(), "sum", 0))


@defines("segment_reduce")
def segment_reduce(
    x: Tensor, reduce: str, *, lengths: Tensor = None, indices: Tensor = None,
    offsets: Tensor = None, axis: int = 0, unsafe: bool = False, initial: Any = None,
) -> Any:  # fmt: skip
    given = lengths if offsets is None else offsets
    if (
        reduce not in _SCATTERS
        or given is None
        or given.dtype not in (torch.int32, torch.int64)
        or not x.is_floating_point()
        or axis not in (given.dim() - 1, given.dim() - 1 - x.dim())
        or not 0 < given.dim() <= x.dim()
        or given.shape[:-1] != x.shape[: given.dim() - 1]
    ):
        return NotImplemented  # The CPU raises the error.
    if offsets is None and not unsafe:
        aten._assert_async.msg(
            (lengths >= 0).all() & (lengths.sum(-1) == x.shape[axis]).all(),
            "an earlier segment_reduce had lengths that do not add up to the data's",
        )
    segments, (scatter, start) = Segments(x, lengths, offsets), _SCATTERS[reduce]
    totals = segments.reduced(widened(x), scatter, start if initial is None else initial)
    if reduce == "mean":
        totals = totals / (segments.sizes if initial is None else segments.sizes.clamp(min=1))
    return totals.to(x.dtype).contiguous()


@defines("_segment_reduce_backward")
def segment_reduce_backward(
    back: Tensor, result: Tensor, x: Tensor, reduce: str, *, lengths: Tensor = None,
    offsets: Tensor = None, axis: int = 0, initial: Any = None,
) -> Tensor:  # fmt: skip
    segments, wide = Segments(x, lengths, offsets), widened(x)
    slope = segments.spread(widened(back) / segments.sizes if reduce == "mean" else widened(back))
    if reduce == "prod":
        is_odd = (x == 0) | x.isnan()
        plain = segments.reduced(
            torch.where(is_odd, 1, wide), "prod", 1 if initial is None else initial
        )
        others = segments.spread(plain) * (segments.counted(x == 0) <= (x == 0).int())
        others = torch.where(segments.counted(x.isnan()) > x.isnan().int(), math.nan, others)
        slope = torch.where(is_odd, slope * others, slope * segments.spread(result) / wide)
    elif reduce not in ("sum", "mean"):
        # As on the CPU, ties share a gradient only if it is positive.
        wins = x.isnan() | (x == segments.spread(result))
        slope = torch.where(wins, torch.where(slope > 0, slope / segments.counted(wins), slope), 0)
    return slope.to(x.dtype).contiguous()
