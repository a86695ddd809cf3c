"""Mixed precision: products take the narrow type, and what sums or grows takes float32."""

import functools
from typing import Any

import torch

from anygpu._torch import hooks
from anygpu._torch.tensors import is_ours, tensors_in

_NARROW = """
    addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_transpose1d
    conv_transpose2d conv_transpose3d convolution einsum gru_cell linalg_multi_dot linear lstm_cell
    conv_tbc linalg_vecdot _thnn_fused_gru_cell _thnn_fused_lstm_cell matmul mm mv prelu
    rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention"""
_WIDE = """
    acos asin binary_cross_entropy binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss
    cosine_similarity cross_entropy_loss cumprod cumsum dist erfinv exp expm1 group_norm
    hinge_embedding_loss huber_loss kl_div l1_loss layer_norm linalg_vector_norm log log10 log1p
    log2 log_softmax logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss
    nll_loss nll_loss2d norm pdist poisson_nll_loss pow prod reciprocal renorm rms_norm rsqrt sinh
    smooth_l1_loss soft_margin_loss softmax softplus sum tan triplet_margin_loss"""
_WIDEST = (
    "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"
)


def _is_cast(tensor: Any) -> bool:
    return tensor.is_floating_point() and tensor.dtype != torch.float64 and is_ours(tensor)


def _cast(value: Any, dtype: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(dtype) if value.dtype != dtype and _is_cast(value) else value
    return [_cast(item, dtype) for item in value] if type(value) in (list, tuple) else value


def _run_in(op: Any, dtype: Any, /, *arguments: Any, **options: Any) -> Any:
    with hooks.without_autocast():
        for name, value in options.items():
            options[name] = _cast(value, dtype)
        return op(*[_cast(value, dtype) for value in arguments], **options)


def _run(op: Any, kind: str, *arguments: Any, **options: Any) -> Any:
    is_narrow = kind is _NARROW or (
        kind is _WIDEST
        and not any(t.dtype == torch.float32 for t in tensors_in(arguments) if _is_cast(t))
    )
    dtype = torch.get_autocast_dtype(hooks.NAME) if is_narrow else torch.float32
    return _run_in(op, dtype, *arguments, **options)


def cast_inputs_of(op: Any, dtype: Any) -> None:
    hooks.implement(op, functools.partial(_run_in, op, dtype), hooks.AUTOCAST_KEY)


def register() -> None:
    for kind in (_NARROW, _WIDE, _WIDEST):
        for name in kind.split():
            packet = getattr(torch.ops.aten, name, None)
            for op in (
                [getattr(packet, overload) for overload in packet.overloads()] if packet else []
            ):
                formals = hooks.schema(op).arguments
                if not hooks.schema(op).is_mutable and any(
                    "Tensor" in str(a.type) for a in formals
                ):
                    hooks.implement(op, functools.partial(_run, op, kind), hooks.AUTOCAST_KEY)
