"""The usual cases of the ops that nearly every model has. PyTorch's decompositions take the others.
They are several times slower to record, and their first use imports SymPy or Dynamo."""

import math
from collections.abc import Callable
from typing import Any

import torch

from anygpu._torch import hooks
from anygpu._torch.decompositions.table import OWN, Function, Tensor, aten, defines, widened

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _defines_for_floats(op: Any) -> Callable[[Function], Function]:
    """For tensors of one type. The function gives None for a case that it leaves to PyTorch."""

    def enter(function: Function) -> Function:
        def either(*arguments: Any, **options: Any) -> Any:
            dtypes = {x.dtype for x in arguments if isinstance(x, torch.Tensor)}
            is_usual = len(dtypes) == 1 and dtypes.pop() in _FLOATS
            outcome = function(*arguments, **options) if is_usual else None
            return hooks.decomposition_of(op)(*arguments, **options) if outcome is None else outcome

        OWN[op] = either
        return function

    return enter


def _truth(x: Any) -> Any:
    return x if isinstance(x, torch.Tensor) and x.dtype == torch.bool else x != 0


@defines(aten.isnan.default)
def isnan(x: Tensor) -> Tensor:
    return x.ne(x)


@defines(aten.logical_not.default)
def logical_not(x: Tensor) -> Tensor:
    return ~_truth(x)


@defines(aten.logical_and.default)
def logical_and(a: Tensor, b: Tensor) -> Tensor:
    return _truth(a) & _truth(b)


@defines(aten.logical_or.default)
def logical_or(a: Tensor, b: Tensor) -> Tensor:
    return _truth(a) | _truth(b)


@_defines_for_floats(aten.silu.default)
def silu(x: Tensor) -> Tensor:
    wide = widened(x)
    return (wide * wide.sigmoid()).to(x.dtype)


@_defines_for_floats(aten.silu_backward.default)
def silu_backward(back: Tensor, x: Tensor) -> Tensor:
    wide = widened(x)
    gate = wide.sigmoid()
    return (widened(back) * gate * (1 + wide * (1 - gate))).to(x.dtype)


@_defines_for_floats(aten.leaky_relu.default)
def leaky_relu(x: Tensor, slope: float = 0.01) -> Tensor:
    return torch.where(x > 0, x, x * slope) if type(slope) is float else None


@_defines_for_floats(aten.hardtanh.default)
def hardtanh(x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    return x.clamp(low, high) if {type(low), type(high)} <= {int, float} and low <= high else None


@_defines_for_floats(aten.hardsigmoid.default)
def hardsigmoid(x: Tensor) -> Tensor:
    return ((widened(x) + 3).clamp(0, 6) / 6).to(x.dtype)


@_defines_for_floats(aten.hardswish.default)
def hardswish(x: Tensor) -> Tensor:
    wide = widened(x)
    return (wide * (wide + 3).clamp(0, 6) / 6).to(x.dtype)


@_defines_for_floats(aten.native_layer_norm.default)
def layer_norm(x: Tensor, shape: list[int], weight: Tensor, bias: Tensor, eps: float) -> Any:
    given = [list(one.shape) for one in (weight, bias) if one is not None]
    if (
        not shape
        or not x.numel()
        or any(one != shape for one in [list(x.shape[-len(shape) :]), *given])
    ):
        return None
    wide = widened(x.contiguous())
    variance, mean = torch.var_mean(wide, list(range(-len(shape), 0)), correction=0, keepdim=True)
    scale = (variance + eps).rsqrt()
    result = (wide - mean) * scale
    result = result if weight is None else result * weight
    return (result if bias is None else result + bias).to(x.dtype), mean, scale


@_defines_for_floats(aten.native_layer_norm_backward.default)
def layer_norm_backward(
    back: Tensor, x: Tensor, shape: list[int], mean: Tensor, scale: Tensor, weight: Tensor,
    bias: Tensor, wanted: list[bool],
) -> Any:  # fmt: skip
    outer, inner = list(range(x.dim() - len(shape))), list(range(-len(shape), 0))
    if x.itemsize < 4 or not outer or not x.numel() or not mean.dim() == scale.dim() == x.dim():
        return None
    back, count = back.contiguous(), math.prod(shape)
    unit = (x.contiguous() - mean) * scale
    of_x = None
    if wanted[0]:
        slope = back if weight is None else back * weight
        along_unit = unit * (slope * unit).sum(inner, True)
        of_x = scale / count * (slope * count - slope.sum(inner, True) - along_unit)
    of_weight = (back * unit).sum(outer) if wanted[1] and weight is not None else None
    return of_x, of_weight, back.sum(outer) if wanted[2] and bias is not None else None


@defines(aten.embedding_dense_backward.default)
def embedding_backward(
    back: Tensor, indices: Tensor, count: int, padding: int, by_frequency: bool
) -> Tensor:
    if by_frequency or back.dim() != indices.dim() + 1 or not count:
        theirs = hooks.decomposition_of(aten.embedding_dense_backward.default)
        return theirs(back, indices, count, padding, by_frequency)
    rows, places = widened(back), indices.clamp(0, count - 1)
    rows = rows.masked_fill(((places != indices) | (indices == padding))[..., None], 0)
    totals = rows.new_zeros(count, back.shape[-1])
    return aten._unsafe_index_put.default(totals, [places], rows, True).to(back.dtype)
