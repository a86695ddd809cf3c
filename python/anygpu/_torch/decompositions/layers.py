"""Layers, and the steps of a gradient scaler."""

from typing import Any

import torch

from anygpu._torch import hooks
from anygpu._torch.decompositions.table import (
    Tensor,
    aten,
    defines,
    differentiates,
    widened,
)

differentiates("_weight_norm_interface")(
    hooks.decomposition_of(aten._weight_norm_interface.default)
)


@differentiates("_thnn_fused_lstm_cell")
def lstm_cell(
    gates: Tensor,
    hidden_gates: Tensor,
    cell: Tensor,
    bias: Tensor = None,
    hidden_bias: Tensor = None,
) -> tuple[Tensor, ...]:
    dtype, gates = gates.dtype, widened(gates) + hidden_gates
    gates = gates if bias is None else gates + (widened(bias) + hidden_bias)
    enter, forget, new, leave = gates.chunk(4, 1)
    kept = torch.promote_types(dtype, cell.dtype)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return (leave.sigmoid() * cell.tanh()).to(kept), cell.to(kept), gates.detach()


@differentiates("_thnn_fused_gru_cell")
def gru_cell(
    gates: Tensor,
    hidden_gates: Tensor,
    hidden: Tensor,
    bias: Tensor = None,
    hidden_bias: Tensor = None,
) -> tuple[Tensor, ...]:
    dtype = torch.promote_types(gates.dtype, hidden.dtype)
    gates, hidden_gates = widened(gates), widened(hidden_gates)
    if bias is not None:
        gates, hidden_gates = gates + bias, hidden_gates + hidden_bias
    (reset, keep, new), (reset_by, keep_by, new_by) = gates.chunk(3, 1), hidden_gates.chunk(3, 1)
    new = (new + (reset + reset_by).sigmoid() * new_by).tanh()
    return (new + (keep + keep_by).sigmoid() * (hidden - new)).to(dtype), gates.detach()


@defines("hardshrink_backward", "softshrink_backward")
def hardshrink_backward(back: Tensor, x: Tensor, limit: float) -> Tensor:
    return torch.where(x.abs() <= limit, 0, back)


@defines("hardsigmoid_backward")
def hardsigmoid_backward(back: Tensor, x: Tensor) -> Tensor:
    """The CPU's slope is float32's sixth in every type."""
    return torch.where(x.abs() < 3, back * float.fromhex("0x1.555556p-3"), 0)


@defines("_efficientzerotensor")
def zeros(size: list[int], **options: Any) -> Tensor:
    return torch.zeros(size, **options)


@defines("embedding")
def embedding(weight: Tensor, indices: Tensor, *_rest: Any) -> Tensor:
    if weight.dim() != 2:
        raise RuntimeError("'weight' must be 2-D")
    return weight.index_select(0, indices.reshape(-1)).view(*indices.shape, weight.shape[1])


@defines("embedding_renorm_")
def embedding_renorm(weight: Tensor, indices: Tensor, most: float, order: float) -> Tensor:
    rows = weight[indices.reshape(-1)]
    norms = rows.norm(order, 1, keepdim=True)
    return weight.index_put_(
        [indices.reshape(-1)], torch.where(norms > most, rows * (most / (norms + 1e-7)), rows)
    )


@defines("_amp_foreach_non_finite_check_and_unscale_")
def unscale(gradients: list[Tensor], found: Tensor, inverse: Tensor) -> None:
    flags = [(~gradient.isfinite()).any() for gradient in gradients]
    if flags:
        found.masked_fill_(torch.stack(flags).any(), 1)
    for gradient in gradients:
        gradient.mul_(inverse.reshape(()))


@defines("_amp_update_scale_")
def update_scale(
    scale: Tensor, good_steps: Tensor, found: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    failed, is_due = found.reshape(()) != 0, good_steps.reshape(()) + 1 == interval
    grown = torch.where(is_due & (scale * growth).isfinite(), scale * growth, scale)
    good_steps.copy_(torch.where(failed | is_due, 0, good_steps + 1))
    return scale.copy_(torch.where(failed, scale * backoff, grown))
