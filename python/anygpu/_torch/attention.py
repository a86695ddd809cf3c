"""Scaled dot-product attention. PyTorch's own formula adds -inf to the scores that a mask hides,
which makes a NaN of an infinite one. Ours selects, and takes fewer ops.

As on CUDA, every product of 16-bit attention has 16-bit operands, so that matrix units can take it.
The weights and the scores' gradient are rounded, and all else is float32."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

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


def _scaled(scores: Tensor, query: Tensor, scale: Any) -> Tensor:
    return scores * (query.shape[-1] ** -0.5 if scale is None else scale)


def _scores(query: Tensor, key: Tensor, mask: Tensor, is_causal: bool, scale: Any) -> Tensor:
    scores, dtype = widened(query) @ widened(key).mT, query.dtype
    if scores.requires_grad and scores.dtype != dtype:
        scores.register_hook(lambda back: None if back is None else widened(back.to(dtype)))
    scores = _scaled(scores, query, scale)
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


def _weighted(scores: Tensor, value: Tensor, dropout_p: float, hides_later: bool) -> Any:
    """The result, the softmax, the weights if they are others, and which of those were kept.
    With `hides_later`, a row of NaNs does not reach later values' gradients."""
    shares = weights = _rounded(aten._safe_softmax.default(scores, -1), value.dtype)
    kept = None
    if hides_later:
        weights = _rounded(_without_later(weights, 0), value.dtype)
    if dropout_p > 0:
        weights, kept = aten.native_dropout.default(weights, dropout_p, True)
        weights = _rounded(weights, value.dtype)
    result = (weights @ widened(value)).to(value.dtype)
    return result, shares, None if weights is shares else weights, kept


class _How(NamedTuple):
    dropout_p: float
    is_causal: bool
    hides_later: bool


def _forward(scale: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, how: _How) -> Any:
    scores = _scores(query, key, mask, how.is_causal, scale)
    return _weighted(scores, value, how.dropout_p, how.hides_later)


def _plus(a: Tensor, b: Tensor) -> Tensor:
    return b if a is None else a if b is None else a + b


def _backward(
    scale: Any, saved: Any, backs: Any, how: _How, wanted: tuple[bool, ...]
) -> tuple[Tensor, ...]:
    """Only a second derivative has gradients of the softmax and the weights among `backs`."""
    query, key, value, mask, shares, weights, kept = saved
    back, of_shares, of_weights = widened(backs[0]), backs[1], backs[2]
    found: list[Tensor] = [None] * 4
    if wanted[2]:
        found[2] = (shares if weights is None else weights).mT @ back
    if wanted[0] or wanted[1] or wanted[3]:
        slope = _plus((back @ widened(value).mT).sum_to_size(shares.shape), of_weights)
        if kept is not None:
            gain = 1 / (1 - how.dropout_p) if how.dropout_p < 1 else 0.0
            slope = aten.native_dropout_backward.default(slope, kept, gain)
        slope = _plus(_without_later(slope, 0) if how.hides_later else slope, of_shares)
        found[3] = slope = aten._softmax_backward_data.default(slope, shares, -1, shares.dtype)
        if how.is_causal:
            slope = _without_later(slope, 0)
        elif mask is not None and mask.dtype == torch.bool:
            slope = slope.masked_fill((~mask).expand_as(slope), 0)
        slope = widened(_scaled(slope, query, scale).to(query.dtype))
        found[0] = slope @ widened(key) if wanted[0] else None
        found[1] = (widened(query).mT @ slope).mT if wanted[1] else None
    return tuple(
        one.sum_to_size(x.shape).to(x.dtype) if is_wanted else None
        for one, x, is_wanted in zip(found, saved, wanted, strict=False)
    )


class _Scaled(Composed):
    """The first argument reaches the kernels at run time, so a new one causes no compile."""

    @functools.cached_property
    def numeric(self) -> dict[str, int]:
        self.native.set_numeric({0: None})
        return {"scale": 0}


_recorded_forward, _recorded_backward = _Scaled(None, _forward), _Scaled(None, _backward)


class _Trained(torch.autograd.Function):  # type: ignore[misc]
    """One recipe each way, where autograd would follow some thirty ops."""

    @staticmethod
    def forward(context: Any, scale: Any, *given: Any) -> tuple[Tensor, ...]:
        result, *made = _recorded_forward(scale, *given)
        context.scale, context.how, context.shape = scale, given[-1], result.shape
        context.set_materialize_grads(False)
        context.save_for_backward(*given[:-1], *made)
        return result.detach(), *made[:2]  # A view could not be changed in place.

    @staticmethod
    def backward(context: Any, back: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        saved = context.saved_tensors
        back = saved[0].new_zeros(context.shape) if back is None else back
        is_seen = torch.is_grad_enabled() or hooks.has_tangents() or hooks.has_modes()
        is_seen = is_seen or type(back) is not torch.Tensor
        function, wanted = _backward if is_seen else _recorded_backward, context.needs_input_grad
        with hooks.without_autocast():
            found = function(context.scale, saved, (back, *others), context.how, wanted[1:5])
        return None, *found, None


@differentiates("_scaled_dot_product_flash_attention_for_cpu")
def _as_exported_on_the_cpu(
    query: Tensor, key: Tensor, value: Tensor, dropout_p: float = 0, is_causal: bool = False, *,
    attn_mask: Tensor = None, scale: float | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    read = slice(query.shape[2] if is_causal and attn_mask is None else None)
    key, value = (_for_each_head(x[:, :, read], query) for x in (key, value))
    scores = _scores(query, key, attn_mask, is_causal, scale)
    sums = scores.detach().logsumexp(-1).nan_to_num(math.nan, math.inf, 0)
    return _weighted(scores, value, dropout_p, is_causal and value.requires_grad)[0], sums


def _attention(
    forward: Callable[..., Any], query: Tensor, key: Tensor, value: Tensor,
    attn_mask: Tensor = None, dropout_p: float = 0.0, is_causal: bool = False, *,
    scale: float | None = None, enable_gqa: bool = False,
) -> Tensor:  # fmt: skip
    dtype, device, least_rank = query.dtype, query.device, 3 if enable_gqa else 2
    is_usual = (
        dtype in _FLOATS
        and dropout_p <= 1
        and all(
            x.dtype == dtype and x.device == device and x.dim() >= least_rank and x.numel()
            for x in (query, key, value)
        )
    )
    if attn_mask is not None:
        is_usual &= not is_causal and attn_mask.dtype in (torch.bool, torch.float32, dtype)
    if not is_usual or (enable_gqa and any(query.shape[-3] % x.shape[-3] for x in (key, value))):
        # PyTorch has its own error or answer for each of these.
        given = query, key, value, attn_mask, dropout_p, is_causal
        return _OP.decompose(*given, scale=scale, enable_gqa=enable_gqa)
    if enable_gqa:
        key, value = _for_each_head(key, query), _for_each_head(value, query)
    how = _How(dropout_p, is_causal, is_causal and value.requires_grad)
    return forward(scale, query, key, value, attn_mask, how)[0]


def _choose(recorded: Composed, keys: Any, /, *arguments: Any, **options: Any) -> Tensor:
    """Recipes serve, unless forward-mode autograd, a mode or a subclass must see the ops."""
    if hooks.has_tangents() or not hooks.leads_to_the_device(keys):
        return _attention(_forward, *arguments, **options)
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in arguments[:4]):
        return _attention(_Trained.apply, *arguments, **options)
    return recorded(*arguments, **options)


def register() -> None:
    choose = functools.partial(_choose, Composed(_OP, functools.partial(_attention, _forward)))
    for key in (hooks.KEY, hooks.AUTOGRAD_KEY):
        hooks.implement(_OP, choose, key, with_keyset=True)
