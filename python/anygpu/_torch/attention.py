"""Scaled dot-product attention. PyTorch's own formula adds -inf to the scores that a mask hides,
which makes a NaN of an infinite one. Ours selects, and takes fewer ops.

As on CUDA, every product of 16-bit attention has 16-bit operands, so that matrix units can take it.
The weights and the scores' gradient are rounded, and all else is float32."""

import functools
import math
from typing import Any

import torch

from anygpu._torch import hooks
from anygpu._torch.composed import Composed
from anygpu._torch.decompositions.table import Tensor, aten, differentiates, widened

_OP = aten.scaled_dot_product_attention.default
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _for_each_head(x: Tensor, query: Tensor) -> Tensor:
    """Several heads of the query may share one of the keys or values."""
    count = query.shape[-3] // x.shape[-3]
    return x if count == 1 else x.repeat_interleave(count, -3)


def _without_later(scores: Tensor, fill: float) -> Tensor:
    rows, columns = (torch.arange(n, device=scores.device) for n in scores.shape[-2:])
    return scores.masked_fill(columns > rows[:, None], fill)


def _scores(query: Tensor, key: Tensor, mask: Tensor, is_causal: bool, scale: Any) -> Tensor:
    scores, dtype = widened(query) @ widened(key).mT, query.dtype
    if scores.requires_grad and scores.dtype != dtype:
        scores.register_hook(lambda back: None if back is None else widened(back.to(dtype)))
    scores = scores * (query.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None and mask.dtype == torch.bool:
        scores = scores.masked_fill((~mask).expand_as(scores), -math.inf)
    elif mask is not None:
        scores = scores + mask.expand_as(scores)
    return _without_later(scores, -math.inf) if is_causal else scores


def _rounded(x: Tensor, dtype: Any) -> Tensor:
    """Unseen by autograd, so it keeps only the rounded values and does not round their gradient."""
    if x.dtype == dtype or not x.requires_grad:
        return widened(x.to(dtype))
    x.data.copy_(x.data.to(dtype))
    return x


def _weighted(scores: Tensor, value: Tensor, dropout_p: float, is_causal: bool) -> Tensor:
    shares = _rounded(aten._safe_softmax.default(scores, -1), value.dtype)
    if is_causal and value.requires_grad:  # A row of NaNs must not reach later values' gradients.
        shares = _rounded(_without_later(shares, 0), value.dtype)
    if dropout_p > 0:
        shares = _rounded(torch.dropout(shares, dropout_p, True), value.dtype)
    return (shares @ widened(value)).to(value.dtype)


@differentiates("_scaled_dot_product_flash_attention_for_cpu")
def _as_exported_on_the_cpu(
    query: Tensor, key: Tensor, value: Tensor, dropout_p: float = 0, is_causal: bool = False, *,
    attn_mask: Tensor = None, scale: float | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    read = slice(query.shape[2] if is_causal and attn_mask is None else None)
    key, value = (_for_each_head(x[:, :, read], query) for x in (key, value))
    scores = _scores(query, key, attn_mask, is_causal, scale)
    sums = scores.detach().logsumexp(-1).nan_to_num(math.nan, math.inf, 0)
    return _weighted(scores, value, dropout_p, is_causal), sums


def _attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor = None, dropout_p: float = 0.0,
    is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False,
) -> Tensor:  # fmt: skip
    dtype, device, least_rank = query.dtype, query.device, 3 if enable_gqa else 2
    is_usual = dtype in _FLOATS and all(
        x.dtype == dtype and x.device == device and x.dim() >= least_rank and x.numel()
        for x in (query, key, value)
    )
    if attn_mask is not None:
        is_usual &= not is_causal and attn_mask.dtype in (torch.bool, torch.float32, dtype)
    if not is_usual or (enable_gqa and any(query.shape[-3] % x.shape[-3] for x in (key, value))):
        # PyTorch has its own error or answer for each of these.
        given = query, key, value, attn_mask, dropout_p, is_causal
        return _OP.decompose(*given, scale=scale, enable_gqa=enable_gqa)
    if enable_gqa:
        key, value = _for_each_head(key, query), _for_each_head(value, query)
    scores = _scores(query, key, attn_mask, is_causal, scale)
    return _weighted(scores, value, dropout_p, is_causal)


def _choose(recorded: Composed, keys: Any, /, *arguments: Any, **options: Any) -> Tensor:
    """One recipe serves, unless autograd, a mode or a subclass must see the ops."""
    is_differentiated = torch.is_grad_enabled() and any(
        x is not None and x.requires_grad for x in arguments[:4]
    )
    if is_differentiated or hooks.has_tangents() or not hooks.leads_to_the_device(keys):
        return _attention(*arguments, **options)
    return recorded(*arguments, **options)


def register() -> None:
    choose = functools.partial(_choose, Composed(_OP, _attention))
    for key in (hooks.KEY, hooks.AUTOGRAD_KEY):
        hooks.implement(_OP, choose, key, with_keyset=True)
