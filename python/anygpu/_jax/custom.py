"""A custom op as a primitive of JAX.

JAX differentiates forwards and then transposes, while an op knows only its gradient. So a second
primitive stands for the tangents: its transpose is that gradient, and it is that one's transpose.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
from jax._src import core, dispatch
from jax._src.interpreters import ad, batching, mlir

from anygpu._custom import CustomOp, result_types
from anygpu._jax.plugin import PLATFORM

_custom, _tangents = core.Primitive("custom_op"), core.Primitive("custom_op_tangents")


def call(op: CustomOp, arrays: Sequence[Any]) -> Any:
    return _custom.bind(*map(jnp.asarray, arrays), op=op)


def _results(*inputs: Any, op: CustomOp) -> list[Any]:
    """Keras builds a model with symbols for open sizes. What changes with those is open too."""
    symbols = [n for x in inputs for n in x.shape if jax.export.is_symbolic_dim(n)]

    def types_for(size: int) -> list[Any]:
        shapes = ([size if jax.export.is_symbolic_dim(n) else n for n in x.shape] for x in inputs)
        return result_types(op.text, list(map(core.ShapedArray, shapes, (x.dtype for x in inputs))))

    return [
        core.ShapedArray([n if n == m else symbols[0] for n, m in zip(a, b, strict=True)], dtype)
        for (dtype, a), (_, b) in zip(types_for(840), types_for(1680), strict=True)
    ]


def _is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def _float_results(*arrays: Any, op: CustomOp, wanted: tuple[bool, ...]) -> list[Any]:
    return list(filter(_is_float, _results(*arrays[: len(wanted)], op=op)))


def _lower(context: Any, *operands: Any, op: CustomOp) -> Any:
    if tuple(context.module_context.platforms) != (PLATFORM,):
        raise ValueError(f"a custom op runs only on anygpu's device, JAX's platform {PLATFORM!r}")
    types = [
        mlir.ir.RankedTensorType.get(like.shape, mlir.dtype_to_ir_type(like.dtype))
        for like in context.avals_out
    ]
    return mlir.custom_call(
        "anygpu.custom", result_types=types, operands=operands, backend_config=op.text
    ).results


def _split(primals: Any, tangents: Any) -> tuple[tuple[bool, ...], list[Any]]:
    """Which of the primals vary, and their tangents."""
    pairs = zip(primals, tangents, strict=True)
    varies = tuple(type(tangent) is not ad.Zero and _is_float(x) for x, tangent in pairs)
    return varies, list(itertools.compress(tangents, varies))


def _merged(chosen: Sequence[bool], some: Any, others: Any) -> list[Any]:
    rest = iter(some)
    return [next(rest) if is_one else other for is_one, other in zip(chosen, others, strict=True)]


def _differentiate(primals: Any, tangents: Any, *, op: CustomOp) -> Any:
    results = _custom.bind(*primals, op=op)
    zeros = [ad.Zero(core.ShapedArray(one.shape, one.dtype).to_tangent_aval()) for one in results]
    wanted, given = _split(primals, tangents)
    if not given:
        return results, zeros
    found = _tangents.bind(*primals, *given, op=op, wanted=wanted)
    return results, _merged(list(map(_is_float, results)), found, zeros)


def _transpose(backs: Any, *arrays: Any, op: CustomOp, wanted: tuple[bool, ...]) -> list[Any]:
    inputs, is_open = arrays[: len(wanted)], list(map(ad.is_undefined_primal, arrays))
    asked = tuple(_merged(wanted, is_open[len(wanted) :], wanted))
    found = op.gradient(asked)(*inputs, *map(ad.instantiate_zeros, backs))
    return _merged(is_open, found, [None] * len(arrays))


def _push_forward(*arrays: Any, op: CustomOp, wanted: tuple[bool, ...]) -> list[Any]:
    def gradients(*backs: Any) -> list[Any]:
        return list(op.gradient(wanted)(*arrays[: len(wanted)], *backs))

    zeros = [jnp.zeros(r.shape, r.dtype) for r in _float_results(*arrays, op=op, wanted=wanted)]
    return list(jax.vjp(gradients, *zeros)[1](list(arrays[len(wanted) :])))


def _differentiate_tangents(primals: Any, tangents: Any, **options: Any) -> Any:
    varies, given = _split(primals, tangents)
    return jax.jvp(
        lambda *some: _push_forward(*_merged(varies, some, primals), **options),
        list(itertools.compress(primals, varies)),
        given,
    )


def _batch(function: Callable[..., Any], arrays: Any, dims: Any, **options: Any) -> Any:
    """One example after another, in a loop on the device."""
    is_mapped = [dim is not None for dim in dims]
    results = jax.lax.map(
        lambda some: function(*_merged(is_mapped, some, arrays), **options),
        [jnp.moveaxis(x, dim, 0) for x, dim in zip(arrays, dims, strict=True) if dim is not None],
    )
    return results, [0] * len(results)


for _primitive, _shapes, _lowering, _derivative in (
    (_custom, _results, _lower, _differentiate),
    (_tangents, _float_results, mlir.lower_fun(_push_forward), _differentiate_tangents),
):
    _primitive.multiple_results = True
    _primitive.def_impl(functools.partial(dispatch.apply_primitive, _primitive))
    _primitive.def_abstract_eval(_shapes)
    mlir.register_lowering(_primitive, _lowering)
    ad.primitive_jvps[_primitive] = _derivative
    batching.primitive_batchers[_primitive] = functools.partial(_batch, _primitive.bind)
ad.primitive_transposes[_tangents] = _transpose
