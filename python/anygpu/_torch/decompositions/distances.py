"""Distances between all pairs of vectors."""

import math
from typing import Any

import torch

from anygpu._torch.decompositions.table import Tensor, aten, count_to, defines, widened


def _gaps(a: Tensor, b: Tensor) -> Tensor:
    return widened(a)[..., :, None, :] - widened(b)[..., None, :, :]


@defines("_cdist_forward")
def cdist(a: Tensor, b: Tensor, order: float, _mode: Any = None) -> Tensor:
    gaps = _gaps(a, b)
    if order == math.inf:  # PyTorch's search for the largest gap passes over a NaN.
        gaps = torch.where(gaps.isnan(), 0, gaps)
    return torch.linalg.vector_norm(gaps, order, -1).to(a.dtype) if a.shape[-1] else a @ b.mT


@defines("_cdist_backward")
def cdist_backward(back: Tensor, a: Tensor, b: Tensor, order: float, distances: Tensor) -> Tensor:
    """The gradient of `a`. Autograd sums it over the dimensions that were broadcast."""
    gaps, back, distances = _gaps(a, b), widened(back)[..., None], widened(distances)[..., None]
    if order == 0:
        terms = torch.zeros_like(gaps)
    elif order == 1:
        terms = back * gaps.sign()
    elif order == math.inf:
        terms = back * gaps.sign() * (gaps.abs() == distances)
    else:
        factor = torch.where(distances == 0, 0, back / distances ** (order - 1))
        powers = gaps if order == 2 else gaps.sign() * gaps.abs() ** (order - 1)
        terms = factor * (torch.where(gaps == 0, 0, powers) if order < 1 else powers)
    return terms.sum(-2).to(a.dtype)


@defines("_pdist_forward")
def pdist(x: Tensor, order: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    gaps = aten._unsafe_index(x, [first]) - aten._unsafe_index(x, [second])
    return torch.linalg.vector_norm(gaps, order, -1) if x.shape[-1] else gaps.sum(-1)


@defines("_pdist_backward")
def pdist_backward(back: Tensor, x: Tensor, order: float, distances: Tensor) -> Tensor:
    """Each pair counts for both of its vectors."""
    if len(x) < 2:
        return torch.zeros_like(x)
    rows = count_to(len(x), x)
    low, high = torch.minimum(rows[:, None], rows), torch.maximum(rows[:, None], rows)
    pairs = (low * (2 * len(x) - 3 - low) >> 1) + high - 1
    back, distances = (
        torch.where(low == high, 0, aten._unsafe_index(one, [pairs])) for one in (back, distances)
    )
    return cdist_backward(back, x, x, order, distances)
