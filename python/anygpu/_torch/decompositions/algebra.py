"""Linear algebra, from the factorisations that src/frontends/torch/aten has."""

import functools
import math
from typing import Any

import torch
from torch.linalg import solve_triangular

from anygpu._torch import hooks
from anygpu._torch.composed import recorded
from anygpu._torch.decompositions.table import (
    Tensor,
    aten,
    count_to,
    defines,
    differentiates,
    widened,
)
from anygpu._torch.own_ops import order_of_rows


def _identity(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)


def _require_square(matrix: Tensor) -> None:
    if matrix.dim() < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise RuntimeError(
            f"expected batches of square matrices, but the shape is {list(matrix.shape)}"
        )


def _checked(info: Tensor, name: str, matrix: Tensor, check: bool) -> Tensor:
    if check:
        aten._linalg_check_errors(info, name, is_matrix=matrix.dim() == 2)
    return info


@defines("addbmm")
def addbmm(x: Tensor, a: Tensor, b: Tensor, **scales: Any) -> Tensor:
    if a.shape[0] != b.shape[0]:
        raise RuntimeError(f"addbmm: the batches differ in size, {a.shape[0]} and {b.shape[0]}")
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **scales)


def _product_into(op: Any, *operands: Any, out: Tensor, **scales: Any) -> Tensor:
    product = op(*operands, **scales)
    if out.dtype != product.dtype:
        raise RuntimeError(f"out must be of out_dtype, {product.dtype}, but is of {out.dtype}")
    return out.resize_(product.shape).copy_(product)


# The CPU has no products with an `out_dtype`, so their forms with `out=` are not derived.
for _op in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm):
    defines(_op.dtype_out)(functools.partial(_product_into, _op.dtype))


@defines("_int_mm")
def int_mm(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype not in (torch.int8, torch.uint8) or b.dtype != torch.int8:
        raise RuntimeError(f"_int_mm expects matrices of int8, but got {a.dtype} and {b.dtype}")
    return a.int().mm(b.int())


@defines("_weight_int8pack_mm")
def scaled_int_mm(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    """Every type of `x` holds the weights exactly, and matrix units then take 16-bit ones."""
    return (widened(x).mm(widened(weight.T.to(x.dtype))) * scales).to(x.dtype)


@defines("linalg_vector_norm")
def vector_norm(
    x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """In torch 2.11 the decomposition mistakes negative dimensions, and refuses an empty batch."""
    dims = dim and [d + x.dim() if d < 0 and x.dim() else d for d in dim]
    if dims and x.numel() == 0 and all(x.shape[d] for d in dims):
        return x.to(dtype or x.dtype).abs().sum(dims, keepdim)
    return hooks.decomposition_of(aten.linalg_vector_norm.default)(
        x, ord, dims, keepdim, dtype=dtype
    )


@defines("mv")
def mv(matrix: Tensor, vector: Tensor) -> Tensor:
    if vector.dim() != 1:
        raise RuntimeError(
            f"mv expects a matrix and a vector, not {matrix.dim()} and {vector.dim()} dimensions"
        )
    return matrix.mm(vector[:, None])[:, 0]


@defines("dot")
def dot(a: Tensor, b: Tensor) -> Tensor:
    if a.dim() != 1 or a.shape != b.shape:
        raise RuntimeError(
            f"dot expects two vectors of one size, but got {list(a.shape)} and {list(b.shape)}"
        )
    return a[None].mm(b[:, None])[0, 0]


@defines(aten._trilinear.default)
def trilinear(a: Tensor, b: Tensor, c: Tensor, *dims: Any) -> Tensor:
    """Each factor lacks some dimensions, and the last list is of those to sum. PyTorch's kernel
    takes the results one by one."""
    rank = a.dim() + len(dims[0])
    *labels, kept = (
        [d for d in range(rank) if d not in one and d - rank not in one] for one in dims[:4]
    )
    factors = [(x, own) for x, own in zip((a, b, c), labels, strict=True)]
    sizes = {d: size for x, own in factors for d, size in zip(own, x.shape, strict=True)}

    def between(last: int) -> list[int]:
        others = {d for n, own in enumerate(labels) if n != last for d in own}
        return sorted(others & {*kept, *labels[last]})

    last = min(range(3), key=lambda n: math.prod(sizes[d] for d in between(n)))
    final = factors.pop(last)
    halfway = torch.einsum(*factors[0], *factors[1], between(last))
    return torch.einsum(halfway, between(last), *final, kept).contiguous()


@defines("vdot")
def vdot(a: Tensor, b: Tensor) -> Tensor:
    return dot(a.conj(), b)


@defines("lu_unpack")
def lu_unpack(
    factors: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, ...]:
    rows, rank = factors.shape[-2], min(factors.shape[-2:])
    permutation = lower = upper = factors.new_empty(0)
    if unpack_pivots:
        if list(pivots.shape) != (expected := [*factors.shape[:-2], rank]):
            raise RuntimeError(
                f"Expected LU_pivots to have shape {expected} but got {list(pivots.shape)} instead."
            )
        permutation = (
            order_of_rows(pivots, rows)[..., None, :] == count_to(rows, pivots)[:, None]
        ).to(factors.dtype)
    if unpack_data:
        lower, upper = (
            factors[..., :rank].tril(-1) + _identity(rows, factors)[:, :rank],
            factors[..., :rank, :].triu(),
        )
    return permutation, lower, upper


@defines("linalg_lu")
def lu(matrix: Tensor, *, pivot: bool = True) -> tuple[Tensor, ...]:
    return lu_unpack(*torch.linalg.lu_factor_ex(matrix, pivot=pivot)[:2])


@defines("linalg_lu_solve")
def lu_solve(
    factors: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    if not left:
        return lu_solve(factors, pivots, b.mH, adjoint=not adjoint).mH
    _require_square(factors)
    shape = *torch.broadcast_shapes(factors.shape[:-2], b.shape[:-2]), *b.shape[-2:]
    order = order_of_rows(pivots, factors.shape[-1])
    if adjoint:
        halfway = solve_triangular(factors.mH, b, upper=False)
        return solve_triangular(factors.mH, halfway, upper=True, unitriangular=True).gather(
            -2, order.argsort(-1)[..., None].expand(shape)
        )
    halfway = solve_triangular(
        factors,
        b.expand(shape).gather(-2, order[..., None].expand(shape)),
        upper=False,
        unitriangular=True,
    )
    return solve_triangular(factors, halfway, upper=True)


def _signed_diagonal(matrix: Tensor) -> tuple[Tensor, ...]:
    _require_square(matrix)
    # PyTorch's gradients expect the factors of the transpose wherever its own kernel takes those.
    is_turned = matrix.is_contiguous() and not matrix.is_complex()
    factors, pivots, _ = torch.linalg.lu_factor_ex(matrix.mT if is_turned else matrix)
    stays = pivots == count_to(matrix.shape[-1], matrix) + 1
    return torch.where(stays, 1, -1) * factors.diagonal(0, -2, -1), factors, pivots


@defines("_linalg_det")
def det(matrix: Tensor) -> tuple[Tensor, ...]:
    diagonal, *rest = _signed_diagonal(matrix)
    return diagonal.prod(-1), *rest


@defines("_linalg_slogdet")
def slogdet(matrix: Tensor) -> tuple[Tensor, ...]:
    diagonal, *rest = _signed_diagonal(matrix)
    return diagonal.sgn().prod(-1), diagonal.abs().log().sum(-1), *rest


@defines("_linalg_solve_ex")
def solve(
    matrix: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, ...]:
    _require_square(matrix)
    is_vector = b.dim() == 1 or b.shape == matrix.shape[:-1]
    factors, pivots, info = torch.linalg.lu_factor_ex(matrix)
    x = lu_solve(factors, pivots, b[..., None] if is_vector else b, left=left)
    return (
        x[..., 0] if is_vector else x,
        factors,
        pivots,
        _checked(info, "torch.linalg.solve_ex", matrix, check_errors),
    )


@defines("linalg_inv_ex")
def inverse(matrix: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    _require_square(matrix)
    factors, pivots, info = torch.linalg.lu_factor_ex(matrix)
    return lu_solve(factors, pivots, _identity(matrix.shape[-1], matrix)), _checked(
        info, "linalg.inv_ex", matrix, check_errors
    )


@defines("_cholesky_solve_helper")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower = factor.mH if upper else factor
    return solve_triangular(lower.mH, solve_triangular(lower, b, upper=False), upper=True)


@defines("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    return cholesky_solve(_identity(factor.shape[-1], factor), factor, upper)


@defines("cholesky")
def cholesky(matrix: Tensor, upper: bool = False) -> Tensor:
    return torch.linalg.cholesky(matrix, upper=upper)


@defines("triangular_solve")
def triangular_solve(
    b: Tensor,
    matrix: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> tuple[Tensor, Tensor]:
    x = solve_triangular(
        matrix.mT if transpose else matrix, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return x, matrix.expand(*x.shape[:-2], -1, -1)


@differentiates("ormqr")
def ormqr(
    reflectors: Tensor, factors: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """The reflections' product is I - V T V^H, which is not formed, since it may be far larger.
    PyTorch's own gradient would take them one by one."""
    if not (
        reflectors.dim() == other.dim() == factors.dim() + 1 > 1
        and reflectors.shape[:-2] == other.shape[:-2] == factors.shape[:-1]
        and factors.shape[-1] <= min(reflectors.shape[-2:])
        and reflectors.dtype == other.dtype == factors.dtype
    ):
        raise RuntimeError(
            f"reflectors of {list(reflectors.shape)} and tau of {list(factors.shape)} must "
            f"agree in their batch and type with each other, and with {list(other.shape)}"
        )
    rows, count = reflectors.shape[-2], factors.shape[-1]
    ones = torch.eye(rows, count, dtype=reflectors.dtype, device=reflectors.device)
    v = reflectors[..., :count].tril(-1) + ones
    t = solve_triangular(
        factors[..., None] * (v.mH @ v), factors.diag_embed(), upper=True, unitriangular=True
    )
    t = t.mH if transpose else t
    return other - (v @ (t @ (v.mH @ other)) if left else other @ v @ t @ v.mH)


@differentiates("linalg_householder_product")
def householder_product(reflectors: Tensor, factors: Tensor) -> Tensor:
    if reflectors.dim() < 2 or reflectors.shape[-2] < reflectors.shape[-1]:
        raise RuntimeError(
            f"householder_product needs at least as many rows as columns: {list(reflectors.shape)}"
        )
    columns = torch.eye(*reflectors.shape[-2:], dtype=reflectors.dtype, device=reflectors.device)
    return ormqr(reflectors, factors, columns.expand_as(reflectors))


@defines("_linalg_eigvals")
def eigvals(matrix: Tensor) -> Tensor:
    return torch.linalg.eig(matrix)[0]


@defines(aten.linalg_eigvals.out)
def _eigvals_into(matrix: Tensor, *, out: Tensor) -> Tensor:
    if not out.is_complex():
        raise RuntimeError(f"torch.linalg.eigvals: the eigenvalues do not fit into {out.dtype}")
    return out.resize_(matrix.shape[:-1]).copy_(eigvals(matrix))


@defines("linalg_polar")
def polar(matrix: Tensor) -> tuple[Tensor, Tensor]:
    if matrix.dim() < 2 or matrix.shape[-2] < matrix.shape[-1]:
        raise RuntimeError(
            f"linalg.polar needs at least as many rows as columns, not {list(matrix.shape)}"
        )
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    stretch = right.mH @ (values[..., None] * right)
    return left @ right, (stretch + stretch.mH) / 2


@defines("linalg_matrix_exp")
def matrix_exp(matrix: Tensor) -> Tensor:
    """Taylor's series of a matrix that is halved until it is small, and then squarings."""
    _require_square(matrix)
    if matrix.numel() == 0 or matrix.shape[-1] == 1:
        return matrix.exp()
    if matrix.itemsize == 2:
        return matrix_exp(matrix.float()).to(matrix.dtype)
    result, halvings, most = _exp_of_halved(matrix)
    return _squared(result, halvings, int(most))


@recorded
def _exp_of_halved(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Taylor's series, how often each matrix was halved for it, and the most of that."""
    norms = matrix.abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    halvings = (norms / 2).log2().ceil().nan_to_num(0, 0, 0).clamp(min=0)
    small, result = matrix * (-halvings).exp2(), _identity(matrix.shape[-1], matrix)
    for order in range(24 if matrix.dtype == torch.float64 else 14, 0, -1):
        result = _identity(matrix.shape[-1], matrix) + small @ result / order
    return result, halvings, halvings.max()


@recorded
def _squared(matrix: Tensor, times: Tensor, most: int) -> Tensor:
    for squaring in range(most):
        matrix = torch.where(squaring < times, matrix @ matrix, matrix)
    return matrix


def _norm_at_most(square: Tensor) -> Tensor:
    """A bound on the largest singular value. It errs by at most the eighth root of the size."""
    largest = square.abs().amax((-2, -1), keepdim=True)
    gram = (square / largest).mH @ (square / largest)
    return largest[..., 0, 0] * torch.linalg.matrix_norm(gram @ gram) ** 0.25


@recorded
def _by_qr(matrix: Tensor, b: Tensor, cut: float) -> tuple[Tensor, Tensor]:
    """The solution for a matrix of full rank, and whether all surely are such."""
    is_tall = matrix.shape[-2] >= matrix.shape[-1]
    q, r = torch.linalg.qr(matrix if is_tall else matrix.mH)
    inverse = solve_triangular(r, _identity(r.shape[-1], r), upper=True)
    is_full = (_norm_at_most(r) * _norm_at_most(inverse) * cut < 1).all()
    if is_tall:
        return solve_triangular(r, q.mH @ b, upper=True), is_full
    return q @ solve_triangular(r.mH, b, upper=False), is_full


def _least_squares(matrix: Tensor, b: Tensor, cut: float, by_values: bool) -> tuple[Tensor, ...]:
    """The solution, the rank, and the singular values if they were needed."""
    if not by_values and matrix.numel():
        x, is_full = _by_qr(matrix, b, cut)
        if is_full:
            rank = matrix.new_full(matrix.shape[:-2], min(matrix.shape[-2:]), dtype=torch.int64)
            return x, rank, None
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    counts = values > cut * values[..., :1]
    x = right.mH @ (torch.where(counts, 1 / values, 0)[..., None] * (left.mH @ b))
    return x, counts.sum(-1), values


@defines("linalg_lstsq")
def lstsq(
    matrix: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> tuple[Tensor, ...]:
    """The driver decides only which results are filled in."""
    driver, (rows, columns) = (driver or "gelsy").lower(), matrix.shape[-2:]
    is_vector, has_values = (
        b.dim() == 1 or b.shape == matrix.shape[:-1],
        driver in ("gelsd", "gelss"),
    )
    b = b[..., None] if is_vector else b
    cut = torch.finfo(matrix.dtype).eps * max(rows, columns) if rcond is None else rcond
    x, rank, values = _least_squares(matrix, b, 0 if driver == "gels" else cut, has_values)
    has_residuals = (
        rows > columns and driver != "gelsy" and (driver == "gels" or bool((rank == columns).all()))
    )
    nothing = functools.partial(matrix.new_empty, 0, dtype=matrix.dtype.to_real())
    return (
        x[..., 0] if is_vector else x,
        (matrix @ x - b).abs().square().sum(-2) if has_residuals else nothing(),
        rank.new_empty(0) if driver == "gels" else rank,
        values if has_values else nothing(),
    )
