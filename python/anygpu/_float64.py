"""Runs a float32 JAX function in float64, to tell rounding errors from faults."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

_CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint"}


def _widen(value: Any) -> Any:
    is_float32 = getattr(value, "dtype", None) == np.float32
    return jax.numpy.asarray(value, np.float64) if is_float32 else value


def _widen_option(option: Any) -> Any:
    return np.dtype(np.float64) if isinstance(option, np.dtype) and option == np.float32 else option


def _replay(traced: Any, arguments: list[Any]) -> list[Any]:
    code = getattr(traced, "jaxpr", traced)
    values = dict(zip(code.constvars, getattr(traced, "consts", []), strict=True))
    values.update(zip(code.invars, arguments, strict=True))

    def read(atom: Any) -> Any:
        is_literal = isinstance(atom, Literal)
        return _widen(np.asarray(atom.val, atom.aval.dtype) if is_literal else values[atom])

    for step in code.eqns:
        operands = [read(atom) for atom in step.invars]
        primitive, options = step.primitive, step.params
        if primitive.name in _CALLS:
            results = _replay(options.get("jaxpr") or options["call_jaxpr"], operands)
        else:
            if primitive.name != "bitcast_convert_type":  # Random bits stay what they were.
                options = {name: _widen_option(option) for name, option in options.items()}
            results = primitive.bind(*operands, **options)
            results = results if primitive.multiple_results else [results]
        values.update(zip(step.outvars, results, strict=True))
    return [read(atom) for atom in code.outvars]


def run_in_float64(function: Callable[..., Any], *arguments: Any) -> Any:
    """On the CPU. The function is traced as it is, so it need not know of float64."""
    traced, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        flat = jax.jit(lambda *leaves: _replay(traced, list(leaves)))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(results), [np.asarray(x) for x in flat])
