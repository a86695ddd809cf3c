"""The fast paths of `nn.MultiheadAttention` and `nn.TransformerEncoder`, in evaluation.

The encoder turns a padded batch into a nested tensor. Ours views the padded batch, so the kernels
are the same whatever the lengths. Other nested tensors go through the CPU.
"""

import math
from typing import Any

import torch
from torch.nn import functional

from anygpu._torch import hooks
from anygpu._torch.decompositions.table import defines
from anygpu._torch.fallback import through_the_host
from anygpu._torch.tensors import DEVICE, tensor_on

aten = torch.ops.aten
Tensor = Any
_PADDING_MASK = 1


@defines(aten._native_multi_head_attention.default)
def _attention(
    query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, weight: Tensor, bias: Tensor,
    out_weight: Tensor, out_bias: Tensor, mask: Tensor = None, need_weights: bool = True,
    average_attn_weights: bool = True, mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    q, k, v = (
        functional.linear(*parts).unflatten(-1, (heads, -1)).transpose(1, 2)
        for parts in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = (q / math.sqrt(width // heads)) @ k.mT
    if mask is not None:
        is_padding = mask_type == _PADDING_MASK and mask.dim() == 2
        scores = scores.masked_fill((mask[:, None, None] if is_padding else mask).bool(), -math.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, None
    return result, weights.mean(1) if average_attn_weights else weights


@defines(aten._transformer_encoder_layer_fwd.default)
def _encoder_layer(
    x: Tensor, width: int, heads: int, weight: Tensor, bias: Tensor, out_weight: Tensor,
    out_bias: Tensor, use_gelu: bool, norm_first: bool, eps: float, scale1: Tensor, shift1: Tensor,
    scale2: Tensor, shift2: Tensor, weight1: Tensor, bias1: Tensor, weight2: Tensor, bias2: Tensor,
    mask: Tensor = None, mask_type: int | None = None,
) -> Tensor:  # fmt: skip
    def attend(y: Tensor) -> Tensor:
        weights = weight, bias, out_weight, out_bias
        return _attention(y, y, y, width, heads, *weights, mask, False, mask_type=mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        activate = functional.gelu if use_gelu else functional.relu
        return functional.linear(activate(functional.linear(y, weight1, bias1)), weight2, bias2)

    for block, scale, shift in ((attend, scale1, shift1), (feed_forward, scale2, shift2)):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, eps)
    return x


@defines(aten._nested_tensor_from_mask_left_aligned.default)
def _is_left_aligned(_x: Tensor, mask: Tensor) -> bool:
    mask = mask.cpu()
    return bool((mask[:, 1:] <= mask[:, :-1]).all())


def _nest(padded: Tensor, lengths: Tensor) -> Tensor:
    """`padded` is new and contiguous, and `lengths` is on the CPU."""
    batch, longest, width = padded.shape
    sizes = torch.stack([lengths, torch.full_like(lengths, width)], 1)
    strides = lengths.new_tensor([width, 1]).repeat(batch, 1)
    offsets = torch.arange(batch, device="cpu") * (longest * width)
    padded.untyped_storage().padded = padded.shape, (sizes, strides, offsets)
    return _view_as_nested(padded.view(-1), sizes, strides, offsets)


_view_as_nested = hooks.on_the_cpu_key(aten._nested_view_from_buffer.default)


def _unnest(nested: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """What `_nest` was given, and where the padding is."""
    storage = nested.untyped_storage()
    if not hasattr(storage, "padded"):
        return None
    shape, layout = storage.padded
    if not all(map(torch.equal, layout, hooks.nested_layout(nested))):
        return None
    sizes = layout[0]
    padded = tensor_on(storage, nested.dtype, shape, (shape[1] * shape[2], shape[2], 1))
    return padded, sizes[:, 0], (torch.arange(shape[1], device="cpu") >= sizes[:, :1]).to(DEVICE)


def _from_mask(x: Tensor, mask: Tensor, mask_check: bool = True) -> Tensor:
    if mask_check and not _is_left_aligned(x, mask):
        raise RuntimeError("Mask must be left-aligned without gaps")
    padded = x.masked_fill(~mask[..., None], 0).contiguous()
    return _nest(padded, mask.cpu().cumprod(1).sum(1))


def _nested_layer(nested: Tensor, *arguments: Any) -> Tensor:
    op = aten._transformer_encoder_layer_fwd.default
    if (parts := _unnest(nested)) is None:
        return through_the_host(op, nested, *arguments)
    padded, lengths, is_padding = parts
    return _nest(op(padded, *arguments[:17], is_padding, _PADDING_MASK).contiguous(), lengths)


def _to_padded(nested: Tensor, padding: float, output_size: Any = None) -> Tensor:
    parts = _unnest(nested)
    if parts is None or output_size != list(parts[0].shape):
        return through_the_host(aten.to_padded_tensor.default, nested, padding, output_size)
    return parts[0].masked_fill(parts[2][..., None], padding)


KERNELS = {
    aten._nested_tensor_from_mask.default: _from_mask,
    aten._nested_view_from_buffer.default: _view_as_nested,
}
NESTED_KERNELS = {
    aten._transformer_encoder_layer_fwd.default: _nested_layer,
    aten.to_padded_tensor.default: _to_padded,
}
