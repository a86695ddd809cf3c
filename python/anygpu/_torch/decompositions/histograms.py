"""Counting elements into bins."""

import math
from typing import Any

import torch

from anygpu._torch.decompositions.table import Tensor, along, aten, defines, widened
from anygpu._torch.own_ops import unchecked_scatter_add


def _counted(places: Tensor, bins: int, counts: Any = True) -> Tensor:
    """32-bit sums can be atomic."""
    ones = torch.ones_like(places, dtype=torch.int32 if len(places) < 2**31 else torch.int64)
    return unchecked_scatter_add(ones.new_zeros(bins), 0, places, ones * counts)


@defines("bincount")
def bincount(x: Tensor, weights: Tensor = None, minlength: int = 0) -> Tensor:
    is_valid = x.dim() == 1 and not x.is_floating_point()
    low, high = torch.stack(x.aminmax()).tolist() if is_valid and len(x) else (0, -1)
    if low < 0 or not is_valid:
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs.")
    bins = max(minlength, high + 1)
    if weights is None:
        return _counted(x, bins).long()
    weights = weights if weights.dtype == torch.float32 else weights.double()
    return weights.new_zeros(bins).index_add(0, x.long(), weights)


@defines("histc")
def histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    low, high = torch.stack(x.aminmax()).tolist() if min == max and x.numel() else (min, max)
    low, high = (low - 1, high + 1) if low == high else (low, high)
    if not math.isfinite(high - low) or high < low or bins <= 0:
        raise RuntimeError(f"torch.histc: cannot make {bins} bins from {low} to {high}")
    wide = widened(x.reshape(-1))
    places = ((wide - low) * bins / (high - low)).long().clamp(0, bins - 1)
    return _counted(places, bins, (wide >= low) & (wide <= high)).to(x.dtype)


def _even_edges(line: Tensor, bins: int, limits: Any) -> Tensor:
    low, high = limits or (map(float, line.aminmax()) if line.numel() else (0, 1))
    if not math.isfinite(high - low) or high < low or bins <= 0:
        raise RuntimeError(f"torch.histogram: cannot make {bins} bins from {low} to {high}")
    margin = 0.5 if low == high else 0
    return torch.linspace(
        low - margin, high + margin, bins + 1, dtype=line.dtype, device=line.device
    )


def _coordinates(x: Tensor, bins: list[Any]) -> tuple[Tensor, ...]:
    if x.dim() < 2 or x.shape[-1] != len(bins):
        raise RuntimeError(
            f"torch.histogramdd: {list(x.shape)} holds no points in {len(bins)} dimensions"
        )
    return tuple(x.flatten(0, -2).unbind(1))


@defines("_histogramdd_bin_edges")
def bin_edges(x: Tensor, bins: list[int], *, range: Any = None, **_rest: Any) -> list[Tensor]:
    if range is not None and len(range) != 2 * len(bins):
        raise RuntimeError(f"torch.histogramdd: the range needs {2 * len(bins)} numbers")
    return [
        _even_edges(line, bins[dim], range and range[2 * dim : 2 * dim + 2])
        for dim, line in enumerate(_coordinates(x, bins))
    ]


@defines("_histogramdd_from_bin_tensors")
def between_edges(
    x: Tensor, bins: list[Tensor], *, weight: Tensor = None, density: bool = False
) -> Tensor:
    if any(edges.dim() != 1 or len(edges) < 2 or edges.dtype != x.dtype for edges in bins):
        raise RuntimeError("torch.histogram: edges are vectors of two or more, of the input's type")
    place, shares = 0, torch.ones_like(x[..., 0]) if weight is None else weight
    shares, sizes = shares.reshape(math.prod(x.shape[:-1])), [len(edges) - 1 for edges in bins]
    for line, edges, size in zip(_coordinates(x, bins), bins, sizes, strict=True):
        place = place * size + (torch.searchsorted(edges, line, right=True) - 1).clamp(0, size - 1)
        shares = torch.where((line >= edges[0]) & (line <= edges[-1]), shares, 0)
    counts = x.new_zeros(math.prod(sizes)).index_add(0, place, shares).view(sizes)
    if not density:
        return counts
    widths = (along(edges.diff(), dim, len(bins)) for dim, edges in enumerate(bins))
    return counts / counts.sum() / math.prod(widths)


@defines("_histogramdd_from_bin_cts")
def in_even_bins(x: Tensor, bins: list[int], *, range: Any = None, **options: Any) -> Tensor:
    return between_edges(x, bin_edges(x, bins, range=range), **options)


@defines(aten.histogram.bins_tensor, aten.histogram.bin_ct)
def histogram(
    x: Tensor, bins: Any = 100, *, range: Any = None, **options: Any
) -> tuple[Tensor, Tensor]:
    edges = bins if isinstance(bins, torch.Tensor) else _even_edges(x, bins, range)
    return between_edges(x.reshape(-1, 1), [edges], **options), edges
