"""Gradients of overlapping windows, as sums. PyTorch's own are scatters."""

from typing import Any

import torch
from torch.nn.functional import pad

from anygpu._torch import hooks
from anygpu._torch.decompositions.table import DIFFERENTIATED, Tensor, aten, defines


@defines(aten.unfold_backward.default)
def unfold_backward(back: Tensor, sizes: list[int], dim: int, size: int, step: int) -> Tensor:
    if not sizes or not back.numel() or back.dim() != len(sizes) + 1 or not 0 < step <= sizes[dim]:
        return hooks.decomposition_of(aten.unfold_backward.default)(back, sizes, dim, size, step)
    dim %= len(sizes)
    windows, parts = back.shape[dim], -(-size // step)
    # [..., step, parts, windows]. With rows that are one shorter, each starts one window later.
    cut = pad(back.movedim(dim, -2), (0, parts * step - size)).unflatten(-1, (parts, step))
    flat = pad(cut.transpose(-1, -3), (0, parts)).flatten(-2)[..., :-parts]
    line = flat.unflatten(-1, (parts, windows + parts - 1)).sum(-2, dtype=back.dtype).mT.flatten(-2)
    return pad(line, (0, sizes[dim] - line.shape[-1])).movedim(-1, dim).contiguous()


def _stft(x: Tensor, size: int, step: int | None = None, *rest: Any) -> Tensor:
    """PyTorch's kernel gets the frames one after the other, so it sees no overlap."""
    step = size // 4 if step is None else step
    is_aligned = len(rest) > 5 and rest[5]
    is_usual = x.dim() and 0 < step < size <= x.shape[-1] and not is_aligned
    if is_usual and x.requires_grad and torch.is_grad_enabled():
        x, step = x.unfold(-1, size, step).flatten(-2), size
    return hooks.in_other_ops(aten.stft.default, x, size, step, *rest)


DIFFERENTIATED[aten.stft.default] = _stft
