"""The results of ops that only compare and copy sizes, from one run of the CPU's kernel.

It runs on stand-ins: tiny tensors whose sizes and strides are in the same order as the real ones.
Their results serve all calls that have those stand-ins, whatever their lengths."""

import functools
import math
from typing import Any, NamedTuple

import torch

from anygpu import _core
from anygpu._torch import hooks
from anygpu._torch.refusals import is_pointwise
from anygpu._torch.tensors import Given, Shape, tensors_in

_NOT_POINTWISE = frozenset(
    """
    _log_softmax _log_softmax_backward_data _safe_softmax _softmax _softmax_backward_data _to_copy
    addmm all amax amin any argmax argmin baddbmm bmm clone copy cumprod cumsum fill flip gather
    index index_add index_copy index_put _index_put_impl index_select max mean min mm prod
    scalar_tensor scatter scatter_add scatter_reduce sort std std_mean sum _unsafe_index
    _unsafe_index_put var var_mean zero""".split()  # noqa: SIM905
)
_MOST_ELEMENTS = 1 << 16
_CPU = torch.device("cpu")


class Result(NamedTuple):
    """A new tensor. Its sizes are those of the stand-ins."""

    dtype: Any
    sizes: tuple[int, ...]
    inner: tuple[tuple[int, ...], ...]
    """For each dimension, those whose sizes multiply to its stride."""


def _described(result: Any) -> Result | None:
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
    return Result(result.dtype, tuple(result.shape), tuple(map(inner.__getitem__, result.stride())))


@functools.lru_cache(maxsize=4096)
def _run(
    op: Any, fill: int, arguments: Any, options: Any, _default_dtype: Any
) -> list[Result] | None:
    """Each argument comes with its type, since 1, 1.0 and True are equal."""

    def make(kind: type, value: Any) -> Any:
        if kind is torch.Tensor:
            dtype, sizes, strides = value
            span = 1 + sum(max(n - 1, 0) * step for n, step in zip(sizes, strides, strict=True))
            number = 1 + 1j if dtype.is_complex else fill  # Only such a one fits no real type.
            return torch.full([span], number, dtype=dtype, device=_CPU).as_strided(sizes, strides)
        return [make(*item) for item in value] if kind is list else value

    try:
        with hooks.as_plain_cpu():
            given = [make(*one) for one in arguments]
            outcome = op(*given, **{name: make(*one) for name, one in options})
    except (RuntimeError, IndexError, ValueError, TypeError, OverflowError):
        return None
    if hooks.schema(op).is_mutable:
        return [] if outcome is given[0] and outcome.shape == arguments[0][1][1] else None
    tensors = tensors_in(outcome)
    results = list(filter(None, map(_described, tensors)))
    return results if 0 < len(results) == len(tensors) else None


def _all_sizes(tensors: list[Any]) -> list[int]:
    return sorted({0, 1}.union(*[tensor.shape for tensor in tensors]))


def results_of(op: Any, name: str, arguments: Any, options: Any) -> list[Result] | None:
    """None if the op is of another kind, or the CPU refuses the call. An op in place has none."""
    if not is_pointwise(name) and name not in _NOT_POINTWISE:
        return None
    if torch.Tag.nondeterministic_seeded in op.tags:  # The CPU's numbers must stay undrawn.
        return None
    if options.get("correction") not in (None, 0, 1):  # It is compared with a size.
        return None
    sizes, is_possible = _all_sizes(tensors_in((arguments, options))), True

    def shrunk(value: Any) -> tuple[type, Any]:
        nonlocal is_possible
        if isinstance(value, torch.Tensor):
            layout = _core.shrunk(value.shape, value.stride(), sizes)
            is_possible &= layout is not None and (len(sizes) - 1) ** value.dim() <= _MOST_ELEMENTS
            return torch.Tensor, (value.dtype, *map(tuple, layout or ()))
        if type(value) is list:
            return list, tuple(map(shrunk, value))
        return type(value), _CPU if type(value) is torch.device else value

    given = tuple(map(shrunk, arguments))
    named = tuple((key, shrunk(value)) for key, value in options.items() if key != "pin_memory")
    fill = int(is_pointwise(name))  # A divisor must not be 0, and an index must be.
    return _run(op, fill, given, named, torch.get_default_dtype()) if is_possible else None


def enlarged(results: list[Result], tensors: list[Any]) -> Any:
    """What the op returns for the real tensors, as in shapes.results_of."""
    real, shapes = _all_sizes(tensors), []
    for dtype, small_sizes, inner in results:
        sizes = [real[n] for n in small_sizes]
        shapes.append(Shape(dtype, sizes, [math.prod(sizes[d] for d in one) for one in inner]))
    return tuple(shapes) if len(shapes) > 1 else shapes[0] if shapes else Given(0)
