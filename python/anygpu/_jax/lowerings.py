"""Rules for the primitives that JAX can lower only for platforms that it knows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src import callback, checkify, debugging
from jax._src.interpreters import mlir
from jax._src.lax import ann, linalg
from jax._src.lib.mlir import ir
from jax.extend.core import primitives

from anygpu._jax import host_calls

ffi = getattr(jax, "ffi", None) or jax.extend.ffi


def _call(target: str, matrix: Any, *results: tuple[tuple[int, ...], Any]) -> list[Any]:
    """One of the algorithms of translate_numerics.cpp, with a shape and a type for each result."""
    types = [jax.ShapeDtypeStruct(matrix.shape[:-2] + shape, dtype) for shape, dtype in results]
    return list(ffi.ffi_call(f"anygpu.{target}", types)(matrix))


def _eigh(matrix: Any, *, lower: bool, subset_by_index: Any, **_: Any) -> list[Any]:
    size = matrix.shape[-1]
    results = ((size, size), matrix.dtype), ((size,), matrix.real.dtype)
    vectors, values = _call("eigh", matrix if lower else matrix.mT.conj(), *results)
    kept = slice(*(subset_by_index or (None,)))
    return [vectors[..., kept], values[..., kept]]


def _svd(
    matrix: Any, *, full_matrices: bool, compute_uv: bool, subset_by_index: Any, **_: Any
) -> list[Any]:
    rows, columns = matrix.shape[-2:]
    rank = min(rows, columns)
    kept = slice(None) if subset_by_index in (None, (0, rank)) else slice(*subset_by_index)
    results: list[tuple[tuple[int, ...], Any]] = [((rank,), matrix.real.dtype)]
    if not compute_uv:
        return [_call("svd", matrix, *results)[0][..., kept]]
    results.append(((rows, rows if full_matrices else rank), matrix.dtype))
    results.append(((columns if full_matrices else rank, columns), matrix.dtype))
    values, left, right = _call("svd", matrix, *results)
    return [values[..., kept], left[..., kept], right[..., kept, :]]


def _eig(
    matrix: Any, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool, **_: Any
) -> list[Any]:
    size, dtype = matrix.shape[-1], jnp.result_type(matrix.dtype, 1j)
    values, left, right = _call("eig", matrix, ((size,), dtype), *[((size, size), dtype)] * 2)
    return [values] + [left] * compute_left_eigenvectors + [right] * compute_right_eigenvectors


def _lu(matrix: Any) -> list[Any]:
    rows, columns = matrix.shape[-2:]
    if not matrix.size:
        order = lax.broadcasted_iota("int32", matrix.shape[:-1], matrix.ndim - 2)
        return [matrix, order[..., : min(rows, columns)], order]
    swaps, order = ((min(rows, columns),), "int32"), ((rows,), "int32")
    return _call("lu", matrix, ((rows, columns), matrix.dtype), swaps, order)


def _approx_top_k(
    context: Any, operand: Any, *, reduction_dimension: int, is_max_k: bool, **_: Any
) -> Any:
    """The exact answer, as on the CPU."""

    def exact(x: Any) -> list[Any]:
        axis = reduction_dimension % x.ndim
        order = jnp.argsort(x, axis, descending=is_max_k, dtype="int32")
        best = lax.slice_in_dim(order, 0, context.avals_out[0].shape[axis], axis=axis)
        return [jnp.take_along_axis(x, best, axis), best]

    return mlir.lower_fun(exact)(context, operand)


def _with_host_calls(platform: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """JAX's writer of callbacks refuses other platforms, and all its kinds of callback use it."""

    def emit(
        ctx: Any,
        callback: Callable[..., Any],
        token: Any,
        operands: Any,
        operand_avals: Any,
        result_avals: Any,
        **options: Any,
    ) -> Any:
        if tuple(ctx.module_context.platforms) != (platform,):
            return original(ctx, callback, token, operands, operand_avals, result_avals, **options)

        def function(*arrays: Any) -> list[Any]:
            results = map(np.asarray, callback(*arrays))
            return [r.astype(jax.dtypes.canonicalize_dtype(r.dtype)) for r in results]

        on_host = host_calls.HostFunction(function, operand_avals, result_avals)
        # The executable keeps it.
        if jax.__version_info__ < (0, 6):
            ctx.module_context.add_keepalive(on_host)
        else:
            ctx.module_context.add_host_callback(on_host)
        made = mlir.custom_call(
            f"anygpu.host_call.{on_host.number}",
            result_types=[
                ir.RankedTensorType.get(like.shape, mlir.dtype_to_ir_type(like.dtype))
                for like in (*result_avals, np.zeros(0, bool))
            ],
            operands=operands,
            has_side_effect=options["has_side_effect"],
        )
        # Effects keep their order without the token.
        return list(made.results)[:-1], token, None

    return emit


def register(platform: str) -> None:
    rules = {
        linalg.eig_p: mlir.lower_fun(_eig),
        linalg.eigh_p: mlir.lower_fun(_eigh),
        linalg.lu_p: mlir.lower_fun(_lu),
        linalg.svd_p: mlir.lower_fun(_svd),
        ann.approx_top_k_p: _approx_top_k,
        checkify.check_p: checkify.check_lowering_rule,
        debugging.debug_callback_p: debugging.debug_callback_lowering,
    }
    if hasattr(debugging, "debug_print_p"):
        rules[debugging.debug_print_p] = debugging.debug_print_lowering_rule
    # JAX 0.12 emits an op that it cannot write in the version of StableHLO that we read.
    if hasattr(primitives, "fmuladd_p"):
        rules[primitives.fmuladd_p] = mlir.lower_fun(lambda a, b, c: [a * b + c])
    for primitive, rule in rules.items():
        mlir.register_lowering(primitive, rule, platform=platform)
    home = callback if hasattr(callback, "emit_python_callback") else mlir
    home.emit_python_callback = _with_host_calls(platform, home.emit_python_callback)
