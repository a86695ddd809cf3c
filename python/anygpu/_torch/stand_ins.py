"""The results of ops that only compare and copy sizes, from one run of the CPU's kernel.

It runs on stand-ins: tiny tensors whose sizes and strides are in the same order as the real ones.
Their results serve all calls that have those stand-ins, whatever their lengths."""

import functools
import math
from typing import Any, NamedTuple

import torch

from anygpu._torch import hooks
from anygpu._torch.refusals import is_pointwise
from anygpu._torch.tensors import Given, Shape

_NOT_POINTWISE = frozenset(
    """
    _log_softmax _log_softmax_backward_data _safe_softmax _softmax _softmax_backward_data _to_copy
    addmm all amax amin any argmax argmin baddbmm bmm clone copy cumprod cumsum empty fill flip full
    gather index index_add index_copy index_put _index_put_impl index_select max mean min mm ones
    prod scalar_tensor scatter scatter_add scatter_reduce sort std std_mean sum _unsafe_index
    _unsafe_index_put var var_mean zero zeros""".split()  # noqa: SIM905
)
_MAKERS = ("empty", "full", "ones", "zeros")
_MOST_ELEMENTS = 1 << 16
_CPU = torch.device("cpu")


class _Result(NamedTuple):
    dtype: Any
    sizes: tuple[int, ...]
    inner: tuple[tuple[int, ...], ...]
    """For each dimension, those whose sizes multiply to its stride."""


@functools.lru_cache(maxsize=1024)
def _small_strides(sizes: Any, strides: Any, small_sizes: Any) -> tuple[int, ...] | None:
    """With gaps where the real ones have them. None if elements overlap."""
    small, end, small_end = {0: 0, 1: 1}, 1, 1
    for stride, size, small_size in sorted(zip(strides, sizes, small_sizes, strict=True)):
        if size > 1 and stride:
            if stride < end:
                return None
            small[stride] = small_end if stride == end else 2 * small_end + 1
            end, small_end = stride * size, small[stride] * small_size
            small[end] = small_end
    return tuple(
        [small[n] if n in small else small[max(k for k in small if k < n)] + 1 for n in strides]
    )


def _described(result: Any) -> _Result | None:
    """None unless it is dense."""
    inner: dict[int, tuple[int, ...]] = {1: ()}
    end = 1
    for stride, dim in sorted((n, d) for d, n in enumerate(result.stride()) if result.shape[d] > 1):
        if stride != end:
            return None
        end *= result.shape[dim]
        inner[end] = (*inner[stride], dim)
    if any(stride not in inner for stride in result.stride()):
        return None
    return _Result(
        result.dtype, tuple(result.shape), tuple(map(inner.__getitem__, result.stride()))
    )


@functools.lru_cache(maxsize=4096)
def _run(op: Any, fill: int, arguments: Any, options: Any, _default_dtype: Any) -> Any:
    """Each argument comes with its type, since 1, 1.0 and True are equal."""

    def make(kind: type, value: Any) -> Any:
        if kind is torch.Tensor:
            dtype, sizes, strides = value
            span = 1 + sum(max(n - 1, 0) * step for n, step in zip(sizes, strides, strict=True))
            return torch.full([span], fill, dtype=dtype, device=_CPU).as_strided(sizes, strides)
        return [make(*item) for item in value] if kind is list else value

    try:
        with hooks.as_plain_cpu():
            given = [make(*one) for one in arguments]
            outcome = op(*given, **{name: make(*one) for name, one in options})
    except (RuntimeError, IndexError, ValueError, TypeError, OverflowError):
        return None
    if hooks.schema(op).is_mutable:
        return Given(0) if outcome is given[0] and outcome.shape == arguments[0][1][1] else None
    results = list(map(_described, outcome if isinstance(outcome, tuple) else [outcome]))
    return None if None in results else results


def results_of(op: Any, name: str, tensors: list[Any], arguments: Any, options: Any) -> Any:
    """As shapes.results_of. None if the op is of another kind, or the CPU refuses the call."""
    if not is_pointwise(name) and name not in _NOT_POINTWISE:
        return None
    if options.get("correction") not in (None, 0, 1):  # It is compared with a size.
        return None
    shapes = [arguments[0]] if name in _MAKERS else [tensor.shape for tensor in tensors]
    real = sorted({0, 1}.union(*shapes))
    if real[0] < 0 or (len(real) - 1) ** max(map(len, shapes), default=0) > _MOST_ELEMENTS:
        return None
    are_apart = True

    def shrunk(value: Any) -> tuple[type, Any]:
        nonlocal are_apart
        if isinstance(value, torch.Tensor):
            sizes = tuple(map(real.index, value.shape))
            strides = _small_strides(value.shape, value.stride(), sizes)
            are_apart &= strides is not None
            return torch.Tensor, (value.dtype, sizes, strides)
        if type(value) is list:
            return list, tuple(map(shrunk, value))
        return type(value), _CPU if type(value) is torch.device else value

    if name in _MAKERS:
        arguments = list(map(real.index, arguments[0])), *arguments[1:]
    given = tuple(map(shrunk, arguments))
    named = tuple([(key, shrunk(value)) for key, value in options.items() if key != "pin_memory"])
    if not are_apart:
        return None
    # A divisor must not be 0, and an index must be.
    found = _run(op, int(is_pointwise(name)), given, named, torch.get_default_dtype())
    if type(found) is not list:
        return found
    results = []
    for dtype, small_sizes, inner in found:
        sizes = [real[n] for n in small_sizes]
        results.append(Shape(dtype, sizes, [math.prod([sizes[d] for d in one]) for one in inner]))
    return results[0] if len(results) == 1 else tuple(results)
