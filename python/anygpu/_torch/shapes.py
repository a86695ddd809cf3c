"""The types, sizes and strides of a lowered op's results.

PyTorch's meta kernels know them all, and raise the errors. But most are written in Python, take
hundreds of microseconds, and import SymPy. So usual calls are answered without them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from anygpu._torch import hooks, stand_ins
from anygpu._torch.tensors import (
    Given,
    Shape,
    map_tensors,
    map_values,
    memory_format_of,
    tensors_in,
)

aten = torch.ops.aten
_META = torch.device("meta")


def _dense(dtype: Any, sizes: list[int], memory_format: Any) -> Shape:
    order = list(range(len(sizes)))
    if memory_format is not torch.contiguous_format:
        order.append(order.pop(1))
    strides, step = [0] * len(sizes), 1
    for dim in reversed(order):
        strides[dim], step = step, step * max(sizes[dim], 1)
    return Shape(dtype, sizes, strides)


def _cat(tensors: list[Any], dim: int = 0) -> Shape | None:
    shapes = [list(x.shape) for x in tensors if x.shape != (0,)]  # Those fit any others.
    if not shapes or any(not -len(shape) <= dim < len(shape) for shape in shapes):
        return None
    dim %= len(shapes[0])
    if any(len(shape) != len(shapes[0]) for shape in shapes):
        return None
    total = sum(shape.pop(dim) for shape in shapes)
    if any(shape != shapes[0] for shape in shapes):
        return None
    formats = set(map(memory_format_of, tensors))
    return _dense(
        functools.reduce(torch.promote_types, {x.dtype for x in tensors}),
        [*shapes[0][:dim], total, *shapes[0][dim:]],
        formats.pop() if len(formats) == 1 else torch.contiguous_format,
    )


def _pad(x: Any, pad: list[int], _value: Any = 0) -> Shape | None:
    if len(pad) % 2 or len(pad) > 2 * x.dim() or min(pad, default=0) < 0 or not any(pad):
        return None
    sizes = list(x.shape)
    for number, count in enumerate(pad):
        sizes[-1 - number // 2] += count
    return _dense(x.dtype, sizes, memory_format_of(x)) if x.numel() else None


def _arange(*bounds: Any, dtype: Any = None, **_options: Any) -> Shape | None:
    if any(type(n) is not int or abs(n) > 2**53 for n in bounds) or bounds[2:] == (0,):
        return None
    count = len(range(*bounds))
    is_usual = count and dtype in (None, torch.int32, torch.int64, torch.float32, torch.float64)
    return Shape(dtype or torch.int64, [count], [1]) if is_usual else None


def _blank(
    size: list[int], *, dtype: Any = None, layout: Any = None, memory_format: Any = None,
    **_options: Any,
) -> Shape | None:  # fmt: skip
    is_plain = layout in (None, torch.strided) and memory_format in (None, torch.contiguous_format)
    if not is_plain or min(size, default=0) < 0:
        return None
    return _dense(dtype or torch.get_default_dtype(), size, torch.contiguous_format)


def _full(size: list[int], value: Any, *, dtype: Any = None, **options: Any) -> Shape | None:
    dtype = dtype or {bool: torch.bool, int: torch.int64}.get(type(value))
    return _blank(size, dtype=dtype, **options)


def _uniform(x: Any, low: float = 0, high: float = 1, **_options: Any) -> Given | None:
    return Given(0) if x.is_floating_point() and low <= high else None


def _normal(x: Any, _mean: float = 0, std: float = 1, **_options: Any) -> Given | None:
    return Given(0) if x.is_floating_point() and std >= 0 else None


def _format_of_convolution(x: Any, weight: Any) -> Any:
    formats = {memory_format_of(x), memory_format_of(weight)} - {torch.contiguous_format}
    return formats.pop() if formats else torch.contiguous_format


def _window_counts(x: Any, window: Any, stride: Any, padding: Any, dilation: Any) -> list[int]:
    """Along each dimension of the picture. Empty if there are none."""
    if min(*window, *stride, *dilation) < 1 or min(padding) < 0:
        return []
    dims = zip(x.shape[2:], window, stride, padding, dilation, strict=True)
    sizes = [(n + 2 * pad - gap * (k - 1) - 1) // step + 1 for n, k, step, pad, gap in dims]
    return sizes if min(sizes) > 0 else []


def _convolution(
    x: Any, weight: Any, bias: Any, stride: list[int], padding: list[int], dilation: list[int],
    is_transposed: bool, _output_padding: list[int], groups: int,
) -> Shape | None:  # fmt: skip
    if is_transposed or not x.numel() or not weight.numel() or not x.is_floating_point():
        return None
    if not 0 < x.dim() - 2 == weight.dim() - 2 == len(stride) == len(padding) == len(dilation):
        return None
    if groups < 1 or weight.dtype != x.dtype:
        return None
    if x.shape[1] != weight.shape[1] * groups or weight.shape[0] % groups:
        return None
    if bias is not None and (bias.dtype, bias.shape) != (x.dtype, weight.shape[:1]):
        return None
    sizes = _window_counts(x, weight.shape[2:], stride, padding, dilation)
    if not sizes:
        return None
    return _dense(x.dtype, [x.shape[0], weight.shape[0], *sizes], _format_of_convolution(x, weight))


def _max_pool(
    x: Any, window: list[int], stride: Any = (), padding: Any = (0, 0), dilation: Any = (1, 1),
    ceil_mode: bool = False,
) -> tuple[Shape, Shape] | None:  # fmt: skip
    lists = window, stride or window, padding, dilation
    if ceil_mode or x.dim() != 4 or not x.numel() or any(len(one) != 2 for one in lists):
        return None
    sizes = _window_counts(x, *lists)
    if not sizes or any(2 * pad > k for pad, k in zip(padding, window, strict=True)):
        return None
    layout = [*x.shape[:2], *sizes], memory_format_of(x)
    return (
        (_dense(x.dtype, *layout), _dense(torch.int64, *layout)) if x.is_floating_point() else None
    )


# Each gives None for a call that is wrong or unusual.
_RULES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((aten.empty.memory_format, aten.zeros.default, aten.ones.default), _blank),
    aten.full.default: _full,
    aten.uniform_.default: _uniform,
    aten.normal_.default: _normal,
    aten.cat.default: _cat,
    aten.constant_pad_nd.default: _pad,
    aten.convolution.default: _convolution,
    aten.max_pool2d_with_indices.default: _max_pool,
    **dict.fromkeys((aten.arange.default, aten.arange.start, aten.arange.start_step), _arange),
}


def _meta_geqrf(matrix: Any) -> tuple[Any, Any]:
    return matrix.new_empty(matrix.shape), matrix.new_empty(
        *matrix.shape[:-2], min(matrix.shape[-2:])
    )


def _meta_convolution(x: Any, weight: Any, *rest: Any) -> Any:
    """PyTorch's keeps channels_last only for the devices that it knows."""
    result, layout = aten.convolution(x, weight, *rest), _format_of_convolution(x, weight)
    is_plain = layout is torch.contiguous_format
    return result if is_plain else torch.empty_like(result, memory_format=layout)


def _meta_convolution_backward(back: Any, x: Any, weight: Any, *rest: Any) -> tuple[Any, ...]:
    like = x, weight, torch.empty_strided([back.shape[1]], [1], dtype=back.dtype, device=_META)
    return tuple(
        torch.empty_like(one) if wanted else None
        for one, wanted in zip(like, rest[-1], strict=True)
    )


def _meta_typed_product(plain: Any, *arguments: Any, **scales: Any) -> Any:
    """The last argument is `out_dtype`, which what is added may have too."""
    *added, a, b, dtype = arguments
    return plain(*(x.to(a.dtype) for x in added), a, b, **scales).to(dtype)


def _meta_index_put(op: Any, x: Any, indices: list[Any], values: Any, *rest: Any) -> Any:
    if values.dim():
        shape = aten.index(x, indices).shape
        # This raises if they do not fit.
        values.reshape(values.shape[max(values.dim() - len(shape), 0) :]).expand(shape)
    return op(x, indices, values, *rest)


def _meta_int4_product(x: Any, weights: Any, _group: int, scales: Any) -> Any:
    is_packed = weights.dtype == torch.int32 and weights.shape[2:-1] == (32,)
    if not (is_packed and x.dim() == 2 and x.is_floating_point() and scales.dim() == 3):
        raise RuntimeError(
            "_weight_int4pack_mm takes a matrix of floats, weights from "
            "_convert_weight_to_int4pack, and scales of three dimensions"
        )
    return x.new_empty(len(x), 8 * len(weights))


# In place of meta kernels that are missing, check too little, or differ between versions.
_META_KERNELS: dict[Any, Callable[..., Any]] = {
    aten.geqrf.default: _meta_geqrf,
    aten._weight_int4pack_mm.default: _meta_int4_product,
    **{
        op.default: functools.partial(_meta_index_put, op.default)
        for op in (aten.index_put, aten.index_put_, aten._index_put_impl_, aten._unsafe_index_put)
    },
    aten.convolution.default: _meta_convolution,
    aten.convolution_backward.default: _meta_convolution_backward,
    **{
        op.dtype: functools.partial(_meta_typed_product, op.default)
        for op in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm)
    },
}


def from_meta_kernel(op: Any, arguments: Any, options: Any) -> Any:
    def shadow(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return _META if isinstance(value, torch.device) else value
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=_META)

    given, chosen = map_values(shadow, (arguments, options))
    if "pin_memory" in chosen:
        chosen["pin_memory"] = None

    def describe(x: Any) -> Given | Shape:
        if hooks.schema(op).is_mutable and x is given[0]:
            return Given(0)
        return Shape(x.dtype, list(x.shape), list(x.stride()))

    return map_tensors(describe, _META_KERNELS.get(op, op)(*given, **chosen))


def results_of(op: Any, small: Any, arguments: Any, options: Any) -> Any:
    """What the op returns, with a Shape for each new tensor, and Given for one that it writes.
    `small` is what stand_ins.results_of has found."""
    if small is not None:
        found = stand_ins.enlarged(small, tensors_in((arguments, options)))
    else:
        found = _RULES[op](*arguments, **options) if op in _RULES else None
    if found is None or (type(found) is Shape and math.prod(found.sizes) >= 2**56):
        return from_meta_kernel(op, arguments, options)
    return found
