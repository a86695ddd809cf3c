"""The grouped product of a mixture of experts, with no read of the groups' sizes.

Each group is padded to whole blocks of rows. The number of blocks has a bound that does not depend
on the data, so one batched product serves every routing."""

from typing import Any

import torch

from anygpu._torch.decompositions.table import Tensor, aten, count_to, defines


def _at(x: Tensor, index: Tensor) -> Tensor:
    return aten._unsafe_index(x, [index])


class _Blocks:
    """Rows `ends[g - 1]` to `ends[g]` are group g. Those after the last group belong to none."""

    def __init__(self, ends: Tensor, rows: int, size: int) -> None:
        groups = len(ends)
        self._rows, self._size = rows, size
        self._ends = ends.clamp(0, rows)
        self._starts = torch.nn.functional.pad(self._ends[:-1], (1, 0))
        counts = (self._ends - self._starts + (size - 1)).clamp(min=0) // size
        number = count_to(groups, ends, torch.int32)
        self._firsts = (counts * (number < number[:, None])).sum(1, dtype=torch.int32)

        block = count_to(min((rows + groups * (size - 1)) // size, rows), ends, torch.int32)
        self.group = (self._firsts <= block[:, None]).sum(1, dtype=torch.int32) - 1
        first_row = _at(self._starts - self._firsts * size, self.group) + block * size
        self._row = first_row[:, None] + count_to(size, ends, torch.int32)

    def spread(self, x: Tensor) -> Tensor:
        """[rows, width] as [blocks, size, width]."""
        is_real = self._row < _at(self._ends, self.group)[:, None]
        return _at(x, self._row.clamp(0, self._rows - 1)).masked_fill(~is_real[..., None], 0)

    def collect(self, x: Tensor) -> Tensor:
        """The reverse."""
        row = count_to(self._rows, x, torch.int32)
        group = (self._ends[:-1] <= row[:, None]).sum(1, dtype=torch.int32)
        place = row + _at(self._firsts * self._size - self._starts, group)
        found = _at(x.flatten(0, 1), place.clamp(0, len(x) * self._size - 1))
        return found.masked_fill((row >= self._ends[-1])[:, None], 0)


def _each_with_its_matrix(x: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
    # A few rows read only their own matrices. Else a block repays its read, and pads little.
    share = len(x) // len(ends)
    size = 1 if share < 2 else 32 if share < 256 else 64 if share < 512 else 128
    blocks = _Blocks(ends, len(x), size)
    return blocks.collect(blocks.spread(x) @ _at(matrices, blocks.group))


def _each_summed_apart(left: Tensor, right: Tensor, ends: Tensor) -> Tensor:
    # Each block's product is stored, so there are at most two blocks for each group.
    blocks = _Blocks(ends, len(right), -(-len(right) // (16 * len(ends))) * 16)
    factors = blocks.spread(left.T).mT, blocks.spread(right)
    parts = (
        torch.bmm(*factors, out_dtype=torch.float32) if left.itemsize < 4 else torch.bmm(*factors)
    )
    sums = parts.new_zeros(len(ends), *parts.shape[1:])
    return aten._unsafe_index_put(sums, [blocks.group], parts, True).to(left.dtype)


def _problem_with(left: Tensor, right: Tensor, ends: Tensor, bias: Tensor, dtype: Any) -> str:
    if not {left.dim(), right.dim()} <= {2, 3}:
        return "the operands have to be 2 or 3d"
    if left.shape[-1] != right.shape[-2]:
        return "the contraction dimension of the operands must match"
    if not left.is_floating_point() or right.dtype != left.dtype or dtype not in (None, left.dtype):
        return "the operands and the result must be of one floating-point type"
    if bias is not None:
        return "a bias is not supported"
    if (ends is None) != (left.dim() == right.dim() == 3):
        return "offsets are needed if there is a 2d matrix, and not otherwise"
    if ends is not None and (ends.dim() != 1 or ends.dtype != torch.int32):
        return "the offsets have to be a vector of int32"
    if ends is not None and any(x.dim() == 3 and len(x) != len(ends) for x in (left, right)):
        return "there must be an offset for each matrix"
    return ""


@defines("_grouped_mm")
def grouped_mm(
    left: Tensor, right: Tensor, offs: Tensor = None, bias: Tensor = None, out_dtype: Any = None
) -> Tensor:
    if problem := _problem_with(left, right, offs, bias, out_dtype):
        raise RuntimeError(f"_grouped_mm: {problem}")
    if offs is None:
        return torch.bmm(left, right)
    if 0 in (left.numel(), right.numel(), len(offs)):
        batch = [len(offs)] if left.dim() == right.dim() else []
        return left.new_zeros(*batch, left.shape[-2], right.shape[-1])
    if right.dim() == 3:
        return _each_with_its_matrix(left, right, offs)
    if left.dim() == 3:
        return _each_with_its_matrix(right.T, left.mT, offs).T.contiguous()
    return _each_summed_apart(left, right, offs)
