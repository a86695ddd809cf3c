"""Embeddings that are reduced over bags of indices."""

import math

import torch
from torch.nn.functional import pad

from anygpu._torch.decompositions.segments import Segments
from anygpu._torch.decompositions.table import Tensor, aten, count_to, defines, widened
from anygpu._torch.own_ops import unchecked_gather, unchecked_scatter_add

_SUM, _MEAN, _MAX = range(3)


def _largest(bags: Segments, rows: Tensor, counts: Tensor, heads: Tensor) -> tuple[Tensor, Tensor]:
    """Among each bag's rows that count, and the number of the first row that has it. `heads` are
    the bags' first rows that count, if they are known."""
    at = count_to(len(rows), rows, torch.int32)[:, None]

    def first(marks: Tensor) -> Tensor:
        return bags.reduced(torch.where(marks, at, len(rows)), "amin", len(rows))

    best = bags.reduced(torch.where(rows.isnan() | ~counts, -math.inf, rows), "amax", -math.inf)
    # As on the CPU, a NaN wins only as the first of its bag.
    heads = (first(counts) if heads is None else heads[:, None]).expand(best.shape)
    is_nan = unchecked_gather(rows, 0, heads).isnan()
    wins = counts & (rows == bags.spread(best))
    return torch.where(is_nan, math.nan, best), torch.where(is_nan, heads, first(wins))


@defines("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor, indices: Tensor, offsets: Tensor, _by_frequency: bool = False, mode: int = _SUM,
    _sparse: bool = False, shares: Tensor = None, has_last_offset: bool = False, padding: int = -1,
) -> tuple[Tensor, ...]:  # fmt: skip
    """Also gives each index's bag, or the number of bags if it has none; the bags' sizes; and the
    indices of the maxima."""
    edges = offsets if has_last_offset else pad(offsets, (0, 1), value=len(indices))
    edges = edges.long().clamp(0, len(indices))
    rows, counts = widened(aten.embedding(weight, indices)), (indices != padding)[:, None]
    bags = Segments(rows, None, edges)
    before = (
        edges if padding < 0 else unchecked_gather(pad(counts[:, 0].cumsum(0), (1, 0)), 0, edges)
    )
    sizes = chosen = before.diff()
    if mode == _MAX and len(indices):
        best, first = _largest(bags, rows, counts, edges[:-1] if padding < 0 else None)
        is_empty = (sizes == 0)[:, None]
        totals = torch.where(is_empty, 0, best)
        chosen = torch.where(is_empty, -1, aten._unsafe_index(indices.long(), [first]))
    else:
        terms = rows if shares is None else rows * shares[:, None]
        totals = bags.reduced(terms if padding < 0 else torch.where(counts, terms, 0), "sum", 0)
    totals = totals / sizes.clamp(min=1)[:, None] if mode == _MEAN else totals
    owners = torch.where(counts[:, 0] & (bags.numbers > 0), bags.numbers - 1, bags.count)
    return totals.to(weight.dtype), owners.long(), sizes, chosen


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
