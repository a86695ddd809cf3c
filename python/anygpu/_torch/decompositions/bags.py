"""Embeddings that are reduced over bags of indices."""

import math

import torch

from anygpu._torch.decompositions.table import Tensor, aten, count_to, defines, widened
from anygpu._torch.own_ops import unchecked_gather, unchecked_scatter_add

_SUM, _MEAN, _MAX = range(3)


def _added(count: int, places: Tensor, rows: Tensor) -> Tensor:
    """The rows' sums at their places. The place `count` is for those that count nowhere."""
    totals = rows.new_zeros(count + 1, rows.shape[1])
    return unchecked_scatter_add(totals, 0, places[:, None].expand(rows.shape), rows)[:count]


def _first_largest(count: int, bags: Tensor, rows: Tensor) -> Tensor:
    """Its number, or that of no row for an empty bag."""

    def least(places: Tensor) -> Tensor:
        none = places.new_full((count + 1, places.shape[1]), len(rows))
        return none.index_reduce(0, bags, places, "amin")

    # As on the CPU, a NaN wins only as the first of its bag.
    at = count_to(len(rows), rows, torch.int32)[:, None]
    keys = torch.where(rows.isnan(), torch.where(at == least(at)[bags], math.inf, -math.inf), rows)
    best = keys.new_full((count + 1, rows.shape[1]), -math.inf).index_reduce(0, bags, keys, "amax")
    return least(torch.where(keys == best[bags], at, len(rows)))[:count]


@defines("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor, indices: Tensor, offsets: Tensor, _by_frequency: bool = False, mode: int = _SUM,
    _sparse: bool = False, shares: Tensor = None, has_last_offset: bool = False, padding: int = -1,
) -> tuple[Tensor, ...]:  # fmt: skip
    """Also gives each index's bag, or the number of bags if it has none; the bags' sizes; and the
    indices of the maxima."""
    count = len(offsets) - has_last_offset
    bags = torch.searchsorted(offsets.long(), count_to(len(indices), offsets), right=True) - 1
    bags = torch.where((indices == padding) | (bags < 0), count, bags)
    sizes = _added(count, bags, torch.ones_like(bags, dtype=torch.int32)[:, None])[:, 0].long()
    rows, chosen = widened(aten.embedding(weight, indices)), sizes
    if mode == _MAX and len(indices):
        first, is_empty = _first_largest(count, bags, rows), (sizes == 0)[:, None]
        totals = torch.where(is_empty, 0, unchecked_gather(rows, 0, first))
        chosen = torch.where(is_empty, -1, aten._unsafe_index(indices.long(), [first]))
    else:
        totals = _added(count, bags, rows if shares is None else rows * shares[:, None])
    totals = totals / sizes.clamp(min=1)[:, None] if mode == _MEAN else totals
    return totals.to(weight.dtype), bags, sizes, chosen


def _of_bags(back: Tensor, bags: Tensor) -> Tensor:
    if not len(back):
        return back.new_zeros(len(bags), back.shape[1])
    return torch.where((bags < len(back))[:, None], aten._unsafe_index(back, [bags]), 0)


@defines("_embedding_bag_backward")
def embedding_bag_backward(
    back: Tensor, indices: Tensor, _offsets: Tensor, bags: Tensor, sizes: Tensor, chosen: Tensor,
    count: int, by_frequency: bool, mode: int, sparse: bool, shares: Tensor, padding: int = -1,
) -> Tensor:  # fmt: skip
    wide = widened(back)
    if mode == _MAX and len(indices):
        terms = torch.where(chosen < 0, 0, wide)
        zeros = wide.new_zeros(count, back.shape[1])
        return unchecked_scatter_add(zeros, 0, chosen, terms).to(back.dtype)
    rows = _of_bags(wide / sizes.clamp(min=1)[:, None] if mode == _MEAN else wide, bags)
    rows = (rows if shares is None else rows * shares[:, None]).to(back.dtype)
    return aten.embedding_backward(rows, indices, count, padding, by_frequency, sparse)


@defines("_embedding_bag_per_sample_weights_backward")
def embedding_bag_shares_backward(
    back: Tensor, weight: Tensor, indices: Tensor, _offsets: Tensor, bags: Tensor, *_: int
) -> Tensor:
    products = _of_bags(widened(back), bags) * aten._unsafe_index(weight, [indices])
    return torch.where(bags < len(back), products.sum(1), 0).to(back.dtype)
