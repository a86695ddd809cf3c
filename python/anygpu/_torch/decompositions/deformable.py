"""torchvision's deformable convolution: bilinear samples, and then a matrix product."""

from dataclasses import dataclass
from typing import Any

import torch

from anygpu._torch.decompositions.table import Tensor, count_to, defines, widened


@dataclass
class _Samples:
    """The tensors are [batch, offset groups, taps, results, ...]. A sample has four corners."""

    rows: Tensor  # Of the input, as [batch x offset groups x pixels, channels of a group].
    are_read: Tensor
    corners: Tensor  # Their values, with the channels last.
    weights: Tensor
    slopes: tuple[Tensor, Tensor]  # Of the weights, by each offset.

    def values(self) -> Tensor:
        return (self.corners * self.weights[..., None]).sum(4)


def _sampled(
    x: Tensor, offsets: Tensor, window: Any, geometry: tuple[int, ...], groups: int
) -> _Samples:
    """The geometry is two strides, two paddings and two dilations."""
    grid, side = offsets.shape[2:], count_to(2, x)
    offsets = widened(offsets).reshape(len(x), groups, *window, 2, *grid)
    rows = count_to(len(x) * groups, x).view(len(x), groups, 1, 1, 1)
    are_read, shares, signs = x.new_ones((), dtype=torch.bool), [], []
    for dim, size in enumerate(x.shape[2:]):
        stride, padding, dilation = geometry[dim::2]
        tap = count_to(window[dim], x).view(-1, *[1] * (3 - dim)) * dilation
        start = count_to(grid[dim], x).view(-1, *[1] * (1 - dim)) * stride - padding
        at = (start + tap + offsets[:, :, :, :, dim]).flatten(4).flatten(2, 3)[..., None]
        is_later = side.repeat(2) if dim else side[:, None].expand(2, 2).flatten()
        pixel = at.floor() + is_later
        rows = rows * size + pixel.nan_to_num().clamp(0, size - 1).long()
        are_read = are_read & (pixel >= 0) & (pixel < size)
        shares.append(torch.where(is_later > 0, at - at.floor(), 1 - (at - at.floor())))
        signs.append(2 * is_later - 1)
    table = widened(x).unflatten(1, (groups, -1)).flatten(3).transpose(2, 3).flatten(0, 2)
    corners = torch.where(are_read[..., None], table[rows], 0)
    slopes = signs[0] * shares[1], signs[1] * shares[0]
    return _Samples(rows, are_read, corners, shares[0] * shares[1], slopes)


def _as_columns(samples: Tensor, groups: int) -> Tensor:
    """[batch, groups, channels of a group x taps, results]"""
    return samples.permute(0, 1, 4, 2, 3).flatten(1, 3).unflatten(1, (groups, -1))


def _fits(x: Tensor, filters: Tensor, offsets: Tensor, mask: Tensor, *numbers: Any) -> bool:
    *geometry, groups, offset_groups, has_mask = numbers
    if (
        not x.dim() == filters.dim() == 4
        or min(*geometry[:2], *geometry[4:], groups, offset_groups) < 1
    ):
        return False
    grid = [
        (size + 2 * geometry[2 + dim] - geometry[4 + dim] * (filters.shape[2 + dim] - 1) - 1)
        // geometry[dim]
        + 1
        for dim, size in enumerate(x.shape[2:])
    ]
    taps = offset_groups * filters.shape[2:].numel()
    return bool(
        offsets.shape == (len(x), 2 * taps, *grid)
        and (not has_mask or mask.shape == (len(x), taps, *grid))
        and x.shape[1] == filters.shape[1] * groups
        and not (len(filters) % groups or x.shape[1] % offset_groups)
        and min(x.numel(), filters.numel(), offsets.numel()) > 0
        and min(geometry) >= 0
    )


@defines("torchvision::deform_conv2d")
def deform_conv2d(
    x: Tensor, filters: Tensor, offsets: Tensor, mask: Tensor, bias: Tensor, *numbers: Any
) -> Tensor:
    if not _fits(x, filters, offsets, mask, *numbers):
        return NotImplemented  # The CPU raises the error.
    groups, offset_groups, has_mask = numbers[6:]
    samples = _sampled(x, offsets, filters.shape[2:], numbers[:6], offset_groups).values()
    if has_mask:
        samples = samples * mask.reshape(*samples.shape[:4], 1)
    sums = filters.flatten(1).unflatten(0, (groups, -1)).to(x.dtype) @ _as_columns(
        samples.to(x.dtype), groups
    )
    return (sums.reshape(len(x), -1, *offsets.shape[2:]) + bias[:, None, None]).to(x.dtype)


@defines("torchvision::_deform_conv2d_backward")
def deform_conv2d_backward(
    back: Tensor,
    x: Tensor,
    filters: Tensor,
    offsets: Tensor,
    mask: Tensor,
    bias: Tensor,
    *numbers: Any,
) -> tuple[Tensor, ...]:
    if not _fits(x, filters, offsets, mask, *numbers):
        return NotImplemented  # type: ignore[no-any-return]
    groups, offset_groups, has_mask = numbers[6:]
    samples = _sampled(x, offsets, filters.shape[2:], numbers[:6], offset_groups)
    values = samples.values()
    shares = mask.reshape(*values.shape[:4], 1) if has_mask else 1
    grouped = back.flatten(2).unflatten(1, (groups, -1))
    of_filters = torch.einsum(
        "bgop,bgkp->gok", grouped, _as_columns((values * shares).to(back.dtype), groups)
    )
    of_columns = filters.flatten(1).unflatten(0, (groups, -1)).to(back.dtype).mT @ grouped
    of_values = (
        widened(of_columns).reshape(len(x), offset_groups, -1, *values.shape[2:4]).movedim(2, 4)
    )
    of_weights = (samples.corners * of_values[..., None, :]).sum(5) * shares
    of_offsets = torch.stack([(of_weights * slope).sum(4) for slope in samples.slopes], 3)
    of_mask = (of_values * values).sum(4) if has_mask else torch.zeros_like(mask)
    terms = (samples.weights * shares)[..., None] * of_values[..., None, :]
    terms = torch.where(samples.are_read[..., None], terms, 0).flatten(0, 4)
    of_x = terms.new_zeros(x.numel() // terms.shape[1], terms.shape[1]).index_add(
        0, samples.rows.flatten(), terms
    )
    found = (
        of_x.view(len(x), offset_groups, -1, terms.shape[1]).mT,
        of_filters,
        of_offsets,
        of_mask,
        back.sum((0, 2, 3)),
    )
    given = x, filters, offsets, mask, bias
    return tuple(
        one.reshape(like.shape).to(like.dtype) for one, like in zip(found, given, strict=True)
    )
