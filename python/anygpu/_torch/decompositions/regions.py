"""The ops of torchvision that detectors call in each step."""

import torch

from anygpu._torch.decompositions.table import Tensor, count_to, defines, widened
from anygpu._torch.own_ops import best_boxes

_MOST_ELEMENTS = 2**26  # Of a temporary.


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


def _pooled_pixels(edges: Tensor, scale: float, bins: int, size: int) -> tuple[Tensor, Tensor]:
    """Along one axis: the pixels of each bin of each region, and whether they are inside it."""
    edges = widened(edges) * scale
    start, end = (edges.trunc() + (2 * edges.frac()).trunc())[:, :, None, None].unbind(1)
    step, number = (end - start + 1).clamp(min=1) / bins, count_to(bins, edges)[:, None]
    first, limit = (number * step).floor(), ((number + 1) * step).ceil()
    first, limit = ((start + at).nan_to_num().clamp(0, size).long() for at in (first, limit))
    pixels = first + count_to(max(int((limit - first).max()), 1), edges)
    return pixels.clamp(max=size - 1), pixels < limit


@defines("torchvision::roi_pool")
def roi_pool(
    x: Tensor, regions: Tensor, scale: float, height: int, width: int
) -> tuple[Tensor, Tensor]:
    if regions.dim() != 2 or regions.shape[1] != 5:
        raise RuntimeError("rois must have shape as Tensor[K, 5]")
    if not len(regions):
        nothing = x.new_zeros(0, x.shape[1], height, width)
        return nothing, nothing.int()
    rows, is_row = _pooled_pixels(regions[:, 2::2], scale, height, x.shape[2])
    columns, is_column = _pooled_pixels(regions[:, 1::2], scale, width, x.shape[3])
    places = (rows[:, :, None, :, None] * x.shape[3] + columns[:, None, :, None]).flatten(3)
    inside = (is_row[:, :, None, :, None] & is_column[:, None, :, None]).flatten(3)[..., None]
    read = widened(x).flatten(2).transpose(1, 2)[regions[:, 0, None, None, None].long(), places]
    lowest = torch.finfo(torch.float32).min
    best, taps = torch.where(inside & (read > lowest), read, lowest).max(3)
    found = torch.where(inside[:, :, :, 0], best, 0).to(x.dtype)
    where = torch.where(best > lowest, places.gather(3, taps), -1).int()
    return found.permute(0, 3, 1, 2).contiguous(), where.permute(0, 3, 1, 2).contiguous()


@defines("torchvision::_roi_pool_backward")
def roi_pool_backward(
    back: Tensor, regions: Tensor, places: Tensor, scale: float, height: int, width: int,
    batch: int, channels: int, tall: int, wide: int,
) -> Tensor:  # fmt: skip
    planes = regions[:, :1].long() * channels + count_to(channels, back)
    flat = planes[..., None, None] * (tall * wide) + places.clamp(min=0)
    terms = torch.where(places < 0, 0, widened(back)).flatten()
    total = terms.new_zeros(batch * channels * tall * wide).index_add(0, flat.flatten(), terms)
    return total.view(batch, channels, tall, wide).to(back.dtype)


@defines("torchvision::nms")
def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    if scores.dim() != 1 or boxes.shape != (len(scores), 4):
        return NotImplemented  # The CPU raises the error.
    if len(scores) == 0:
        return scores.new_empty(0, dtype=torch.int64)
    order, count = best_boxes(boxes, scores, threshold)
    return order[: int(count)]
