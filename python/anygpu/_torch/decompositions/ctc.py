"""Connectionist temporal classification. A target's *places* are its letters, with a blank before,
between and after them."""

import math
from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad

from anygpu._torch.composed import recorded
from anygpu._torch.decompositions.table import Tensor, aten, count_to, defines
from anygpu._torch.own_ops import ctc_paths


class _Places(NamedTuple):
    labels: Tensor
    """[batch, places]"""
    last: Tensor
    """[batch, 1]"""
    logs: Tensor
    """Of each label at each step, [steps, batch, places]."""
    active: Tensor
    """[steps, batch, 1]"""


def _lengths(
    logs: Tensor, targets: Tensor, steps: Any, letters: Any, blank: int
) -> tuple[Tensor, int]:
    """The steps and letters as one tensor on the device, and the most letters."""
    steps, letters = (n.tolist() if isinstance(n, torch.Tensor) else n for n in (steps, letters))
    if logs.dim() != 3 or not len(steps) == len(letters) == logs.shape[1]:
        raise RuntimeError("input_lengths and target_lengths must be of size batch_size")
    if not 0 <= blank < logs.shape[2]:
        raise RuntimeError("blank must be in label range")
    if min(*steps, *letters) < 0 or max(steps) > len(logs):
        raise RuntimeError(f"Expected lengths from 0 to the {len(logs)} steps, but got {steps}")
    if (sum(letters) != len(targets)) if targets.dim() == 1 else max(letters) > targets.shape[1]:
        raise RuntimeError(f"target_lengths {letters} do not fit targets of {list(targets.shape)}")
    return torch.tensor([steps, letters], device="cpu").to(logs.device), max(letters)


def _places(logs: Tensor, targets: Tensor, both: Tensor, most: int, blank: int) -> _Places:
    lengths, counts = both[..., None]
    targets, at = targets.long(), count_to(2 * most + 1, logs)
    starts = counts.cumsum(0) - counts
    if targets.dim() > 1:
        starts = count_to(len(counts), logs)[:, None] * targets.shape[1]
    found = aten._unsafe_index(pad(targets.reshape(-1), (0, 1)), [starts + at // 2])
    labels = torch.where((at % 2 == 1) & (at < 2 * counts), found, blank)
    # At each step, only some places can be reached from the start and still lead to the end.
    step, left = count_to(len(logs), logs)[:, None, None], 2 * counts - at
    is_open = (at <= 2 * step + 1) & (left >= 0) & (left < 2 * (lengths - step))
    read = torch.where(is_open, logs.gather(2, labels.expand(len(logs), -1, -1)), -math.inf)
    return _Places(labels, 2 * counts, read, step < lengths)


def _paths(logs: Tensor, labels: Tensor, first: Tensor, active: Tensor) -> Tensor:
    start = torch.where(count_to(labels.shape[1], logs) == first, 0, -math.inf).to(logs.dtype)
    return ctc_paths(logs, start, labels != labels.roll(2, 1), active)


@defines("_ctc_loss")
def ctc_loss(
    logs: Tensor, targets: Tensor, steps: Any, letters: Any, blank: int = 0, _: bool = False
) -> Any:
    lengths = _lengths(logs, targets, steps, letters, blank)
    return _losses(logs, targets.to(logs.device), *lengths, blank)


@recorded
def _losses(logs: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    places = _places(logs, *rest)
    paths = _paths(places.logs, places.labels, torch.zeros_like(places.last), places.active)
    is_end = count_to(paths.shape[2], logs) >= places.last - 1
    return -torch.where(is_end, paths[-1], -math.inf).logsumexp(1), paths.transpose(0, 1)


@defines("_ctc_loss_backward")
def ctc_loss_backward(
    back: Tensor, logs: Tensor, targets: Tensor, steps: Any, letters: Any, loss: Tensor,
    paths: Tensor, blank: int, zero_infinity: bool = False,
) -> Tensor:  # fmt: skip
    """As PyTorch's, this is the gradient of the logits before a softmax."""
    lengths = _lengths(logs, targets, steps, letters, blank)
    return _slopes(back, loss, paths, zero_infinity, logs, targets.to(logs.device), *lengths, blank)


@recorded
def _slopes(
    back: Tensor, loss: Tensor, paths: Tensor, zero_infinity: bool, logs: Tensor, *rest: Any
) -> Tensor:
    labels, last, read, active = _places(logs, *rest)
    first = labels.shape[1] - 1 - last
    onward = _paths(read.flip(0, 2), labels.flip(1), first, active.flip(0)).flip(0, 2)
    through = (paths.transpose(0, 1) + onward - read + loss[:, None]).exp()
    shares = torch.zeros_like(logs).scatter_add(
        2, labels.expand_as(read), torch.where(read == -math.inf, 0, through)
    )
    has_no_path = (loss == math.inf)[:, None]
    slopes = torch.where(has_no_path, math.nan, logs.exp() - shares) * back[:, None]
    return torch.where(active & ~(has_no_path & zero_infinity), slopes, 0)
