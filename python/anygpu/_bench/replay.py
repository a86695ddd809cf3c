"""Runs a traced JAX function as a reference: in float64, or with another run's close decisions.

A gradient jumps where rounding takes a ReLU's input across zero, or makes another element of a
window the largest. Two correct runs differ in a few such decisions. With the same ones, their
gradients are as close as their logits.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import Literal

_CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint"}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_CLOSE = 1e-3
"""Of a tensor's largest element."""

Apply = Callable[[Any, list[Any], dict[str, Any]], Any]
"""Takes a primitive, its operands and its options."""


def _replay(traced: Any, arguments: list[Any], apply: Apply) -> list[Any]:
    code = getattr(traced, "jaxpr", traced)
    values = dict(zip(code.constvars, getattr(traced, "consts", []), strict=True))
    values.update(zip(code.invars, arguments, strict=True))

    names = source_info_util.current_name_stack()  # Kernels say which layer they are of.

    def read(atom: Any) -> Any:
        return np.asarray(atom.val, atom.aval.dtype) if isinstance(atom, Literal) else values[atom]

    for step in code.eqns:
        operands = [read(atom) for atom in step.invars]
        primitive, options = step.primitive, step.params
        with source_info_util.set_name_stack(names + step.source_info.name_stack):
            if primitive.name in _CALLS:
                results = _replay(options.get("jaxpr") or options["call_jaxpr"], operands, apply)
            else:
                results = apply(primitive, operands, options)
                results = results if primitive.multiple_results else [results]
        values.update(zip(step.outvars, results, strict=True))
    return [read(atom) for atom in code.outvars]


def _widen(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return np.dtype(np.float64) if value == np.float32 else value
    return jnp.asarray(value, np.float64) if getattr(value, "dtype", None) == np.float32 else value


def _compares_floats(primitive: Any, operands: list[Any]) -> bool:
    return primitive.name in _COMPARISONS and jnp.issubdtype(operands[0].dtype, jnp.floating)


def _are_close(gaps: Any, scale: Any) -> Any:
    return abs(gaps) <= _CLOSE * jnp.max(abs(scale), initial=0, where=jnp.isfinite(scale))


class Traced:
    """A function as it is for these arguments. It need not know of float64 or of decisions."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._code, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
        self._structure = jax.tree.structure(results)

    def _run(self, arguments: Any, apply: Apply) -> Any:
        results = _replay(self._code, jax.tree.leaves(arguments), apply)
        return jax.tree.unflatten(self._structure, results)

    def with_decisions(self, *arguments: Any) -> tuple[Any, list[Any]]:
        """The results, and for each decision its outcome or, for a pooling, what it looked at."""
        decisions = []

        def apply(primitive: Any, operands: list[Any], options: dict[str, Any]) -> Any:
            result = primitive.bind(*operands, **options)
            if _compares_floats(primitive, operands):
                decisions.append(result)
            elif primitive.name == "select_and_scatter_add":
                decisions.append(operands[1])
            return result

        return self._run(arguments, apply), decisions

    def following(self, decisions: list[Any], *arguments: Any) -> Any:
        """Takes those decisions where its own are close. Computes in float64 if that is on."""
        given = iter(decisions)

        def apply(primitive: Any, operands: list[Any], options: dict[str, Any]) -> Any:
            if jax.config.jax_enable_x64:
                operands = list(map(_widen, operands))
                if primitive.name != "bitcast_convert_type":  # Random bits stay what they were.
                    options = {name: _widen(option) for name, option in options.items()}
            if primitive.name == "select_and_scatter_add":
                own, theirs = operands[1], next(given)
                operands[1] = jnp.where(_are_close(own - theirs, own), theirs, own)
            result = primitive.bind(*operands, **options)
            if not _compares_floats(primitive, operands):
                return result
            gaps = operands[0] - operands[1]
            return jnp.where(_are_close(gaps, gaps), next(given), result)

        return self._run(arguments, apply)
