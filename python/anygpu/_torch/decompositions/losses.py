"""Losses."""

from typing import Any

import torch

from anygpu._torch import hooks
from anygpu._torch.decompositions.table import (
    Tensor,
    along,
    aten,
    count_to,
    defines,
    differentiates,
    reduced_loss,
    widened,
)


@defines("nll_loss_forward")
def nll_loss(x: Tensor, target: Tensor, weight: Tensor, *rest: int) -> Any:
    if weight is not None and weight.dtype != x.dtype:
        raise RuntimeError(f"expected scalar type {x.dtype} but found {weight.dtype}")
    return hooks.decomposition_of(aten.nll_loss_forward.default)(x, target, weight, *rest)


@defines("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    back: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    """A comparison, where a scatter would cost two more passes over the logits."""
    dim = min(x.dim() - 1, 1)
    back = back / total if reduction == 1 else back
    target = target.unsqueeze(dim) if target.dim() < x.dim() else target
    back = back.reshape(target.shape) if back.dim() else back
    back = back if weight is None else back * along(weight, dim, x.dim())
    is_hit = (
        along(count_to(x.shape[dim], x, torch.int32), dim, x.dim())
        == torch.where(target == ignored, -1, target).int()
    )
    return torch.where(is_hit, -back, 0)


def _as_rows(x: Tensor) -> Tensor:
    if x.dim() > 2 or x.shape[-1:] == (0,):
        raise RuntimeError(f"Expected non-empty vector or matrix, but got {list(x.shape)}")
    return torch.atleast_2d(widened(x))


def _margins(
    x: Tensor, target: Tensor, p: float, margin: float, weight: Tensor
) -> tuple[Tensor, ...]:
    """How far each class comes into the margin; whether it is the label; and the rows' weights."""
    rows = _as_rows(x)
    if p not in (1, 2):
        raise RuntimeError("only p == 1 and p == 2 supported")
    if target.dim() > 1 or target.numel() != len(rows):
        raise RuntimeError(
            f"inconsistent target size, expected {len(rows)} but got {list(target.shape)}"
        )
    if weight is not None and (weight.dim() > 1 or weight.numel() != rows.shape[1]):
        raise RuntimeError(
            f"inconsistent weight size, expected {rows.shape[1]} but got {list(weight.shape)}"
        )
    labels = target.reshape(-1, 1)
    gaps = margin - rows.gather(1, labels) + rows
    is_label = count_to(rows.shape[1], x) == labels
    shares = rows.new_ones(()) if weight is None else weight.reshape(-1)[labels]
    return torch.where((gaps > 0) & ~is_label, gaps, 0), is_label, shares


@defines("multi_margin_loss")
def multi_margin_loss(
    x: Tensor, target: Tensor, p: float = 1, margin: float = 1, weight: Tensor = None,
    reduction: int = 1,
) -> Tensor:  # fmt: skip
    gaps, _, shares = _margins(x, target, p, margin, weight)
    losses = (gaps**p).mean(1, keepdim=True) * shares
    return reduced_loss(losses.view(target.shape), reduction).to(x.dtype)


@defines("multi_margin_loss_backward")
def multi_margin_loss_backward(
    back: Tensor, x: Tensor, target: Tensor, p: float, margin: float, weight: Tensor = None,
    reduction: int = 1,
) -> Tensor:  # fmt: skip
    gaps, is_label, shares = _margins(x, target, p, margin, weight)
    slopes = gaps.sign() if p == 1 else 2 * gaps
    slopes = torch.where(is_label, -slopes.sum(1, keepdim=True), slopes) * shares
    count = gaps.numel() if reduction == 1 else gaps.shape[1]
    return (slopes / count * back.reshape(-1, 1)).view(x.shape).to(x.dtype)


@differentiates("multilabel_margin_loss_forward")
def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """A row's labels end before its first -1."""
    rows, labels = _as_rows(x), torch.atleast_2d(target)
    if labels.shape != rows.shape:
        raise RuntimeError(
            f"inconsistent target size: {list(target.shape)} for input of size: {list(x.shape)}"
        )
    aten._assert_async.msg(
        ((labels >= -1) & (labels < rows.shape[1])).all(),
        "an earlier multilabel_margin_loss had a target out of range",
    )
    counts = (labels < 0).cumsum(1) == 0
    is_target = ((labels[..., None] == count_to(rows.shape[1], x)) & counts[..., None]).any(1)
    gaps = 1 - rows.gather(1, labels.clamp(0, rows.shape[1] - 1))[..., None] + rows[:, None]
    gaps = torch.where((gaps > 0) & counts[..., None] & ~is_target[:, None], gaps, 0)
    losses = gaps.sum((1, 2)).view(x.shape[:-1]) / rows.shape[1]
    return reduced_loss(losses, reduction).to(x.dtype), is_target.to(x.dtype).view(target.shape)
