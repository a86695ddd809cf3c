"""The ops of torchvision that detectors call in each step."""

import torch

from anygpu._torch.decompositions.table import Tensor, count_to, defines, widened

_MOST_ELEMENTS = 2**26  # Of a temporary.
_ROUNDS_PER_READ = 4
_MOST_ROUNDS = 64


def _taps(
    edges: Tensor, scale: float, bins: int, size: int, sampling: int, aligned: bool
) -> tuple[Tensor, Tensor]:
    """Along one axis: the pixels that each bin of each region reads, and their weights."""
    start, end = (widened(edges) * scale - 0.5 * aligned)[:, :, None, None].unbind(1)
    step = (end - start if aligned else (end - start).clamp(min=1)) / bins
    count = torch.full_like(step, sampling) if sampling > 0 else step.ceil()
    most = sampling if sampling > 0 else max(int(count.max()), 1)
    samples = count_to(most, step)
    at = start + count_to(bins, step)[:, None] * step + (samples + 0.5) * step / count.clamp(min=1)
    share = torch.where((samples < count) & (at >= -1) & (at <= size), 1 / count, 0)
    at = at.nan_to_num().clamp(0, size - 1)
    low = at.floor()
    pixels = torch.cat([low, (low + 1).clamp(max=size - 1)], 2).long()
    return pixels, torch.cat([(1 - (at - low)) * share, (at - low) * share], 2)


@defines("torchvision::roi_align")
def roi_align(
    x: Tensor, regions: Tensor, scale: float, height: int, width: int, sampling: int, aligned: bool
) -> Tensor:
    if regions.dim() != 2 or regions.shape[1] != 5:
        raise RuntimeError("rois must have shape as Tensor[K, 5]")
    if not len(regions):
        return x.new_zeros(0, x.shape[1], height, width)
    rows, down = _taps(regions[:, 2::2], scale, height, x.shape[2], sampling, aligned)
    columns, across = _taps(regions[:, 1::2], scale, width, x.shape[3], sampling, aligned)
    images = regions[:, 0, None, None, None, None].long()
    read = x.permute(0, 2, 3, 1)[images, rows[..., None, None], columns[:, None, None]]
    weights = down[..., None, None] * across[:, None, None]
    return (read * weights[..., None]).sum((2, 4)).permute(0, 3, 1, 2).to(x.dtype).contiguous()


def _as_matrix(pixels: Tensor, weights: Tensor, size: int) -> Tensor:
    return torch.where(pixels[..., None] == count_to(size, pixels), weights[..., None], 0).sum(2)


@defines("torchvision::_roi_align_backward")
def roi_align_backward(
    back: Tensor, regions: Tensor, scale: float, height: int, width: int, batch: int,
    channels: int, tall: int, wide: int, sampling: int, aligned: bool,
) -> Tensor:  # fmt: skip
    """As two products, since a scatter would add the regions one after the other."""
    total = widened(back).new_zeros(batch * tall, channels * wide)
    at_once = max(_MOST_ELEMENTS // max(height * channels * wide, 1), 1)
    for first in range(0, len(regions), at_once):
        some, part = regions[first : first + at_once], widened(back[first : first + at_once])
        rows, down = _taps(some[:, 2::2], scale, height, tall, sampling, aligned)
        rows = rows + some[:, 0, None, None].long() * tall
        across = _as_matrix(*_taps(some[:, 1::2], scale, width, wide, sampling, aligned), wide)
        spread = part.transpose(1, 2).flatten(1, 2) @ across
        down = _as_matrix(rows, down, batch * tall).flatten(0, 1)
        total = total + down.T @ spread.view(len(down), channels * wide)
    return total.view(batch, tall, channels, wide).transpose(1, 2).to(back.dtype).contiguous()


@defines("torchvision::nms")
def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """A box stays unless a better one that stays overlaps it. That rule is applied to all boxes at
    once until nothing changes, which takes as many rounds as the longest chain of overlaps. The
    CPU is left the many boxes, the long chains and the errors."""
    if scores.dim() != 1 or boxes.shape != (len(scores), 4) or len(boxes) ** 2 > _MOST_ELEMENTS:
        return NotImplemented
    order = scores.argsort(descending=True, stable=True)
    left, top, right, bottom = widened(boxes)[order].unbind(1)
    wide = right.minimum(right[:, None]) - left.maximum(left[:, None])
    tall = bottom.minimum(bottom[:, None]) - top.maximum(top[:, None])
    shared, areas = wide.clamp(min=0) * tall.clamp(min=0), (right - left) * (bottom - top)
    is_hidden_by = (shared / (areas + areas[:, None] - shared) > threshold).tril(-1)
    stays = torch.ones_like(order, dtype=torch.bool)
    for _ in range(_MOST_ROUNDS // _ROUNDS_PER_READ):
        for _ in range(_ROUNDS_PER_READ):
            before, stays = stays, ~(is_hidden_by & stays).any(1)
        if torch.equal(before, stays):
            return order[stays]
    return NotImplemented
