"""Searching, order statistics, and results whose size depends on the data."""

import math
from typing import Any

import torch

from anygpu._torch import hooks
from anygpu._torch.composed import recorded
from anygpu._torch.decompositions.table import (
    WRAPPERS,
    Function,
    Tensor,
    along,
    aten,
    count_to,
    defines,
)
from anygpu._torch.own_ops import true_positions, unchecked_gather
from anygpu._torch.tensors import DEVICE


def _first_false(test: Function, length: int, shape: Any, like: Tensor) -> Tensor:
    """Bisects: `test` of a tensor of positions is true up to some position, and then false. It
    probes where the CPU does, which decides the result if a NaN breaks the order."""
    low = like.new_zeros(shape, dtype=torch.int32)
    high = low + length
    for _ in range(length.bit_length()):
        middle = low + (high - low >> 1)
        is_before = (low < high) & test(middle.clamp(max=length - 1))
        low, high = torch.where(is_before, middle + 1, low), torch.where(is_before, high, middle)
    return low


@defines("searchsorted")
def searchsorted(
    line: Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor = None,
) -> Tensor:
    if not isinstance(values, torch.Tensor):
        values = line.new_zeros((), dtype=torch.result_type(line, values)) + values
    if line.dim() == 0 or (line.dim() > 1 and line.shape[:-1] != values.shape[:-1]):
        raise RuntimeError(
            "torch.searchsorted(): the sequence must be a vector, "
            "or match the values but for the last dimension"
        )
    line = line if sorter is None else line.gather(-1, sorter)

    def is_before(at: Tensor) -> Tensor:
        one = aten._unsafe_index(line, [at]) if line.dim() == 1 else unchecked_gather(line, -1, at)
        return ~(one > values) if right or side == "right" else ~(one >= values)

    found = _first_false(is_before, line.shape[-1], values.shape, line)
    return found if out_int32 else found.long()


@defines("bucketize")
def bucketize(values: Any, boundaries: Tensor, **options: Any) -> Tensor:
    if boundaries.dim() != 1:
        raise RuntimeError(
            f"boundaries tensor must be 1 dimension, but got dim({boundaries.dim()})"
        )
    return searchsorted(boundaries, values, **options)


@defines("nonzero_static")
def nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    if x.dim() == 0 or x.numel() == 0:
        return x.new_full((size, x.dim()), fill_value, dtype=torch.int64)
    flat = true_positions(x != 0, size)
    places = [
        flat.div(math.prod(x.shape[d + 1 :]), rounding_mode="trunc").fmod(n)
        for d, n in enumerate(x.shape)
    ]
    return torch.where((flat >= 0)[:, None], torch.stack(places, 1), fill_value)


@defines("nonzero")
def nonzero(x: Tensor) -> Tensor:
    return aten.nonzero_static(x, size=int((x != 0).sum()))


@defines("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype != torch.bool:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


@defines("masked_scatter_")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    if mask.dtype != torch.bool:
        raise RuntimeError(
            f"masked_scatter_ only supports boolean masks, but got mask with dtype {mask.dtype}"
        )
    mask = mask.expand(x.shape)
    is_enough = mask.sum() <= source.numel()
    aten._assert_async.msg(
        is_enough, "an earlier masked_scatter had too few elements in its source"
    )
    if source.numel() == 0:
        return x
    taken = aten._unsafe_index(source.reshape(-1), [mask.reshape(-1).cumsum(0) - 1])
    return x.copy_(torch.where(mask & is_enough, taken.view(x.shape), x))


def _is_mask(index: Tensor) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _as_arrays(x: Tensor, indices: list[Tensor]) -> list[Tensor]:
    """On the device, and with each mask as the coordinates of its true elements."""
    arrays: list[Tensor] = []
    for index in indices:
        if not _is_mask(index):
            arrays.append(index if index is None else index.to(x.device))
            continue
        if index.shape != x.shape[len(arrays) : len(arrays) + index.dim()]:
            raise IndexError(
                f"The shape of the mask {list(index.shape)} does not match "
                f"the shape of the indexed tensor {list(x.shape)}"
            )
        arrays += index.nonzero().to(x.device).unbind(1)
    return arrays


def _index(kernel: Function, _all: Any) -> Function:
    def index(x: Tensor, indices: list[Tensor]) -> Tensor:
        if x.device.type != hooks.NAME:
            raise RuntimeError(
                f"indices should be on the same device as the indexed tensor ({x.device})"
            )
        return kernel(x, _as_arrays(x, indices))

    return index


def _index_put(kernel: Function, _all: Any) -> Function:
    def put(
        x: Tensor, indices: list[Tensor], values: Tensor, accumulate: bool = False, *rest: Any
    ) -> Tensor:
        mask = indices[0]
        is_fill = len(indices) == 1 and _is_mask(mask) and values.numel() == 1 and not accumulate
        if is_fill and mask.shape == x.shape[: mask.dim()]:
            mask = mask.to(x.device, torch.bool).reshape(*mask.shape, *[1] * (x.dim() - mask.dim()))
            fill = x.masked_fill_ if hooks.schema(kernel.op).is_mutable else x.masked_fill  # type: ignore[attr-defined]
            return fill(mask, values.reshape(()))
        return kernel(x, _as_arrays(x, indices), values, accumulate, *rest)

    return put


WRAPPERS[aten.index.Tensor] = _index
for _name in ("index_put", "index_put_", "_index_put_impl_", "_unsafe_index_put"):
    WRAPPERS[getattr(aten, _name).default] = _index_put


def _fill(kernel: Function, _all: Any) -> Function:
    """A value on the device may fill a tensor on the CPU."""
    return lambda x, value: kernel(x, value) if x.device == DEVICE else x.fill_(value.cpu())


WRAPPERS[aten.fill_.Tensor] = _fill


@defines("put_")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    flat = x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate)
    return x.copy_(flat.view(x.shape))


@defines("equal")
def equal(a: Tensor, b: Tensor) -> bool:
    return bool(a.shape == b.shape and (a == b).all())


@defines(aten.repeat_interleave.Tensor)
def repeat_interleave(repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    aten._assert_async.msg(
        (repeats >= 0).all(), "an earlier repeat_interleave had negative repeats"
    )
    size = int(repeats.sum()) if output_size is None else output_size
    return torch.searchsorted(repeats.cumsum(0), count_to(size, repeats), right=True).to(
        repeats.dtype
    )


@recorded
def _starts_of_runs(rows: Tensor) -> tuple[Tensor, Tensor]:
    """And how many there are."""
    differs = (
        (rows[1:] != rows[:-1]).reshape(max(len(rows) - 1, 0), math.prod(rows.shape[1:])).any(1)
    )
    starts = torch.cat([differs.new_ones(min(len(rows), 1)), differs])
    return starts, starts.sum()


@recorded
def _runs_from(
    starts: Tensor, count: int, rows: Tensor, order: Tensor, has_runs: bool, has_lengths: bool
) -> tuple[Tensor, ...]:
    firsts = true_positions(starts, count) if count else starts.new_empty(0, dtype=torch.int64)
    runs = starts.cumsum(0) - 1 if has_runs else firsts.new_empty(0)
    if has_runs and order is not None:
        runs = torch.empty_like(runs).scatter(0, order, runs)
    ends = torch.cat([firsts[1:], firsts.new_full((min(len(rows), 1),), len(rows))])
    return rows[firsts], runs, ends - firsts if has_lengths else firsts.new_empty(0)


def _runs(rows: Tensor, order: Tensor = None, wanted: tuple[bool, bool] = (True, True)) -> Any:
    """Each run of equal rows: its first row, each row's run before ordering, and its length."""
    starts, count = _starts_of_runs(rows)
    return _runs_from(starts, int(count), rows, order, *wanted)


@defines("_unique2")
def unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, ...]:
    rows, order = x.reshape(-1).sort(stable=True)
    order = order if return_inverse else None  # What is not held is not stored.
    values, runs, lengths = _runs(rows, order, (return_inverse, return_counts))
    return values, runs.view(x.shape) if return_inverse else runs, lengths


@defines("_unique")
def _unique_without_counts(*arguments: Any) -> tuple[Tensor, ...]:
    return unique(*arguments)[:2]


@defines("unique_dim")
def unique_dim(
    x: Tensor,
    dim: int,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> tuple[Tensor, ...]:
    rows = x.movedim(dim, 0)
    order = count_to(len(rows), x)
    for column in reversed(rows.reshape(len(rows), math.prod(rows.shape[1:])).unbind(1)):
        order = order[column[order].argsort(stable=True)]
    values, runs, lengths = _runs(rows[order], order)
    return values.movedim(0, dim), runs, lengths


@defines("unique_consecutive")
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, ...]:
    if dim is None or x.dim() == 0:
        values, runs, lengths = _runs(x.reshape(-1), None, (return_inverse, return_counts))
        return values, runs.view(x.shape) if return_inverse else runs, lengths
    values, runs, lengths = _runs(x.movedim(dim, 0))
    return values.movedim(0, dim), runs, lengths


@defines("unique_dim_consecutive")
def _unique_dim_consecutive(x: Tensor, dim: int, *wanted: bool) -> tuple[Tensor, ...]:
    return unique_consecutive(x, dim=dim)


def _at_rank(x: Tensor, dim: int, keepdim: bool, rank_of: Function) -> tuple[Tensor, ...]:
    """The value and position at the rank that the function picks from the sorted lines."""
    if x.dim() == 0:
        return x, x.new_zeros((), dtype=torch.int64)
    if x.shape[dim] == 0:
        raise IndexError(f"Expected reduction dim {dim} to have non-zero size.")
    found = x.sort(dim=dim, stable=True)
    rank = rank_of(found[0])
    chosen = (unchecked_gather(one, dim, rank) for one in found)
    return tuple(one if keepdim else one.squeeze(dim) for one in chosen)


@defines("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    if not 1 <= k <= (x.shape[dim] if x.dim() else 1):
        raise RuntimeError(f"kthvalue(): selected number k out of range for dimension {dim}")
    return _at_rank(
        x,
        dim,
        keepdim,
        lambda lines: torch.full_like(lines.narrow(dim, 0, 1), k - 1, dtype=torch.int64),
    )


def _median(skips_nan: bool) -> Function:
    def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return median(x.reshape(-1), 0)[0] if x.numel() else x.new_full((), math.nan)

        def middle(lines: Tensor) -> Tensor:
            numbers = (lines == lines).sum(dim, keepdim=True)
            half = (numbers - 1).clamp(min=0) // 2
            return half if skips_nan else torch.where(numbers < x.shape[dim], numbers, half)

        return _at_rank(x, dim, keepdim, middle)

    return median


defines("median")(_median(skips_nan=False))
defines("nanmedian")(_median(skips_nan=True))


@defines("mode")
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    def end_of_longest_run(lines: Tensor) -> Tensor:
        at = along(count_to(x.shape[dim], x), dim, x.dim())
        starts = torch.where(lines != lines.roll(1, dim), at, 0).cummax(dim).values
        return (at - starts).argmax(dim, keepdim=True)

    return _at_rank(x, dim, keepdim, end_of_longest_run)


defines("_logcumsumexp")(aten.logcumsumexp.default)


@defines("_aminmax")
def _aminmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, ...]:
    return tuple(torch.aminmax(x, dim=dim, keepdim=keepdim))


def _triangle(is_upper: bool) -> Function:
    def triangle(x: Tensor, diagonal: int = 0) -> Tensor:
        if x.dim() < 2:
            raise RuntimeError("triu and tril: input tensor must have at least 2 dimensions")
        above = (
            count_to(x.shape[-1], x, torch.int32) - count_to(x.shape[-2], x, torch.int32)[:, None]
        )
        limit = max(-(2**30), min(diagonal, 2**30))
        return x.masked_fill(above < limit if is_upper else above > limit, 0)

    return triangle


defines("triu")(_triangle(is_upper=True))
defines("tril")(_triangle(is_upper=False))


def _triangle_indices(is_upper: bool) -> Function:
    def indices(rows: int, columns: int, offset: int = 0, **options: Any) -> Tensor:
        """PyTorch's decomposition takes roots in float64."""
        if min(rows, columns) < 0:
            raise RuntimeError(f"row and col must be non-negative, got {rows} and {columns}")
        dtype = options.get("dtype") or torch.int64
        edge = max(-rows, min(offset + (not is_upper), columns))
        left = sum(max(0, min(row + edge, columns)) for row in range(rows))
        row = torch.arange(rows, device=options["device"])
        lengths = (row + edge).clamp(0, columns)
        ends = (columns - lengths if is_upper else lengths).cumsum(0)
        number = count_to(rows * columns - left if is_upper else left, row)
        row = torch.searchsorted(ends, number, right=True)
        stop = columns if is_upper else aten._unsafe_index(lengths, [row])
        return torch.stack([row, stop - (aten._unsafe_index(ends, [row]) - number)]).to(dtype)

    return indices


defines("triu_indices")(_triangle_indices(is_upper=True))
defines("tril_indices")(_triangle_indices(is_upper=False))


def _define_spacing(name: str) -> None:
    packet = getattr(aten, name)

    def spaced(start: Any, end: Any, *rest: Any, **options: Any) -> Tensor:
        """Whole numbers hang on the last digit of the CPU's float64, so the CPU makes them."""
        dtype = options.get("dtype") or torch.get_default_dtype()
        if dtype in (torch.float16, torch.bfloat16):  # The CPU rounds the ends first.
            start, end = (
                torch.as_tensor(x, dtype=dtype, device=DEVICE).float() for x in (start, end)
            )
        if dtype.is_floating_point or dtype.is_complex:
            return hooks.decomposition_of(packet.default)(start, end, *rest, **options)
        return NotImplemented

    # PyTorch reads ends that are tensors, which need not be on the result's device.
    defines(packet.default)(spaced)


_define_spacing("linspace")
_define_spacing("logspace")


@defines("slice_backward")
def slice_backward(
    back: Tensor, sizes: list[int], dim: int, start: int, end: int, step: int
) -> Tensor:
    if step != 1:
        return back.new_zeros(sizes).slice_scatter(back, dim, start, end, step)
    before = slice(start, end).indices(sizes[dim])[0]
    edges = [0, 0] * (len(sizes) - 1 - dim % len(sizes)) + [
        before,
        sizes[dim] - before - back.shape[dim],
    ]
    return aten.constant_pad_nd(back, edges)
