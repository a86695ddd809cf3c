"""The ops of sparse gradients, and products of a sparse matrix with a dense one.

Each is a gather or a scatter of the values. It leaves unusual calls and errors to the CPU, by
returning NotImplemented."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from anygpu._torch import hooks
from anygpu._torch.decompositions.table import Function, Tensor, aten, count_to, defines, widened
from anygpu._torch.tensors import DEVICE

_MATRICES = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)


def _is_dense(x: Tensor) -> bool:
    return bool(x.layout == torch.strided)


def _is_list(x: Tensor) -> bool:
    return bool(x.is_sparse and x.sparse_dim() > 0)


def _agree(*tensors: Any) -> bool:
    """Whether all are tensors of ours, of one type of floats."""
    return all(
        torch.is_tensor(x)
        and x.is_floating_point()
        and (x.dtype, x.device) == (tensors[0].dtype, DEVICE)
        for x in tensors
    )


def _coalesce(x: Tensor) -> Tensor:
    if not _is_list(x) or x.dtype == torch.bool:
        return NotImplemented
    indices, values = hooks.sparse_parts(x)
    sizes, flat = x.shape[: len(indices)], indices[0]
    for size, index in zip(sizes[1:], indices[1:], strict=True):
        flat = flat * size + index
    flat, runs = flat.unique(return_inverse=True)
    sums = values.new_zeros(len(flat), *values.shape[1:]).index_add_(0, runs, values)
    places = [flat // sizes[dim + 1 :].numel() % size for dim, size in enumerate(sizes)]
    return hooks.sparse_from(torch.stack(places), sums, x.shape, is_coalesced=True)


def _add(sign: int, is_in_place: bool, x: Tensor, other: Tensor, *, alpha: Any = 1) -> Tensor:
    if not (_agree(x, other) and _is_list(other) and x.shape == other.shape):
        return NotImplemented
    indices, values = hooks.sparse_parts(other)
    values = values * (sign * alpha)
    if _is_dense(x):
        return (x if is_in_place else x.clone()).index_put_(tuple(indices), values, accumulate=True)
    if not x.is_sparse or x.sparse_dim() != other.sparse_dim():
        return NotImplemented
    own = hooks.sparse_parts(x)
    both = hooks.sparse_from(torch.cat([own[0], indices], 1), torch.cat([own[1], values]), x.shape)
    # Else a momentum would grow without end.
    if (x.is_coalesced() and other.is_coalesced()) or len(own[1]) > x.shape[: len(indices)].numel():
        both = both.coalesce()
    return x.copy_(both) if is_in_place else both


def _scale(method: Function, is_in_place: bool, x: Tensor, factor: Any) -> Tensor:
    is_number = isinstance(factor, int | float) or (
        torch.is_tensor(factor)
        and _is_dense(factor)
        and not factor.dim()
        and not factor.is_complex()
    )
    if not (is_number and _agree(x) and x.is_sparse and x.dim()):
        return NotImplemented
    result = x if is_in_place else x.clone()
    method(hooks.sparse_parts(result)[1], factor)
    return result


def _scale_into(factor: Any, x: Tensor, *, out: Tensor) -> Tensor:
    """PyTorch's `mul_` with a number comes this way."""
    return _scale(torch.Tensor.mul_, True, x, factor) if out is x else NotImplemented


def _masked(x: Tensor, mask: Tensor) -> Tensor:
    if not (_is_dense(x) and _is_list(mask) and (x.shape, x.device) == (mask.shape, mask.device)):
        return NotImplemented
    indices = hooks.sparse_parts(mask)[0].clone()
    return hooks.sparse_from(indices, x[tuple(indices)], x.shape, mask.is_coalesced())


def _to_dense(x: Tensor, dtype: Any = None, _masked_grad: Any = None) -> Tensor:
    if dtype is not None or not _is_list(x):
        return NotImplemented
    indices, values = hooks.sparse_parts(x)
    return values.new_zeros(x.shape).index_put_(tuple(indices), values, accumulate=True)


@defines(aten._to_sparse.default, aten._to_sparse.sparse_dim)
def _from_dense(x: Tensor, *given: int, **options: Any) -> Tensor:
    dims = given[0] if given else x.dim() - (options.get("dense_dim") or 0)
    is_list = options.get("layout") in (None, torch.sparse_coo) and not options.get("blocksize")
    if not (is_list and 0 < dims <= x.dim() and x.numel()):
        return NotImplemented
    indices = (x != 0).reshape(*x.shape[:dims], -1).any(-1).nonzero().t().contiguous()
    return hooks.sparse_from(indices, aten._unsafe_index(x, indices.unbind()), x.shape, True)


def _entries(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Their rows, columns and values."""
    if matrix.is_sparse:
        indices, values = hooks.sparse_parts(matrix)
        return indices[0], indices[1], values
    if matrix.layout == torch.sparse_csc:
        columns, rows, values = _entries(matrix.t())
        return rows, columns, values
    ends, columns = matrix.crow_indices()[1:].long(), matrix.col_indices().long()
    return (
        torch.searchsorted(ends, count_to(len(columns), ends), right=True),
        columns,
        matrix.values(),
    )


def _product(a: Tensor, b: Tensor) -> Tensor:
    if not (_agree(a, b) and a.dim() == b.dim() == 2 and a.shape[1] == b.shape[0]):
        return NotImplemented
    sparse, dense = (b, a.t()) if _is_dense(a) else (a, b)
    if not _is_dense(dense) or sparse.layout not in _MATRICES or sparse.dense_dim():
        return NotImplemented
    rows, columns, values = _entries(sparse)
    if _is_dense(a):
        rows, columns = columns, rows
    terms = widened(values)[:, None] * dense.index_select(0, columns)
    height = b.shape[1] if _is_dense(a) else len(a)
    sums = terms.new_zeros(height, dense.shape[1]).index_add_(0, rows, terms).to(a.dtype)
    return sums.t().contiguous() if _is_dense(a) else sums


def _product_added(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = _product(a, b) if _is_dense(x) and _agree(x, a) else NotImplemented
    if product is NotImplemented:
        return NotImplemented
    return alpha * product + beta * x.expand_as(product) if beta else alpha * product


KERNELS: dict[Any, Callable[..., Any]] = {
    aten._coalesce.default: _coalesce,
    aten._to_dense.default: _to_dense,
    aten.sparse_mask.default: _masked,
    aten.neg.default: lambda x: _scale(torch.Tensor.mul_, False, x, -1),
    aten.mul.out: _scale_into,
    aten.mm.default: _product,
    aten.addmm.default: _product_added,
}
for _suffix in ("", "_"):
    for _name, _function in {
        "add": functools.partial(_add, 1),
        "sub": functools.partial(_add, -1),
        "mul": functools.partial(_scale, torch.Tensor.mul_),
        "div": functools.partial(_scale, torch.Tensor.div_),
    }.items():
        KERNELS[getattr(aten, _name + _suffix).Tensor] = functools.partial(_function, bool(_suffix))
