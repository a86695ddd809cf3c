"""The last resort: an op runs on the CPU, and says so."""

import warnings
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import hooks
from anygpu._torch.tensors import DEVICE, is_ours, map_tensors, map_values, tensor_on, tensors_in

aten = torch.ops.aten
_NARROW = (torch.float16, torch.bfloat16)
warned: set[str] = set()
# Without it, their kernels leave out a result that the backward op reads.
_LOOK_AT_REQUIRES_GRAD = (aten._sparse_mm_reduce_impl.default,)


def overload_for(op: Any, arguments: tuple[Any, ...]) -> Any:
    """A kernel may get a number for a tensor, which only another overload takes from Python."""
    pairs = zip(hooks.schema(op).arguments, arguments, strict=False)
    has_number = any(str(a.type) == "Tensor" and isinstance(v, int | float) for a, v in pairs)
    return op.overloadpacket if has_number else op


def _moved(tensor: Any, device: Any) -> Any:
    if not tensor.is_nested:
        return tensor.to(device)
    layout = hooks.nested_layout(tensor)
    return aten._nested_view_from_buffer(tensor.values().to(device), *layout).detach()


def _write_back(tensor: Any, copy: Any) -> None:
    if tensor.is_nested:
        for piece, value in zip(tensor.unbind(), copy.unbind(), strict=True):
            piece.copy_(value)
    elif tensor.layout != torch.strided:
        if tensor.is_sparse:
            tensor.sparse_resize_and_clear_(copy.shape, copy.sparse_dim(), copy.dense_dim())
        tensor.resize_as_sparse_(copy := copy.to(DEVICE)).copy_(copy)
    else:
        (tensor if tensor.shape == copy.shape else tensor.resize_(copy.shape)).copy_(copy)


def _on_the_cpu(op: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """In float32, if the CPU's kernel lacks a narrow type, or autocast has mixed the types for an
    op of another package."""
    call = overload_for(op, arguments)
    try:
        return call(*arguments, **options)
    except RuntimeError as error:
        narrow = [x.dtype for x in tensors_in((arguments, options)) if x.dtype in _NARROW]
        is_for_the_type = op.namespace != "aten" or "not implemented for" in str(error)
        if not narrow or not is_for_the_type or hooks.schema(op).is_mutable:
            raise
    arguments, options = _converted((arguments, options), _NARROW, torch.float32)
    return _converted(call(*arguments, **options), (torch.float32,), narrow[0])


def _converted(values: Any, old: tuple[Any, ...], new: Any) -> Any:
    return map_tensors(lambda x: x.to(new) if x.dtype in old else x, values)


def through_the_host(op: Any, *arguments: Any, **options: Any) -> Any:
    copies: dict[int, tuple[Any, Any]] = {}

    def to_host(value: Any) -> Any:
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if not is_ours(value):
            return value
        if id(value) not in copies:
            copy = _moved(value, "cpu")
            if op in _LOOK_AT_REQUIRES_GRAD:
                copy.requires_grad_(value.requires_grad)
            copies[id(value)] = value, copy.contiguous() if copy.is_nested else copy
        return copies[id(value)][1]

    def from_host(result: Any) -> Any:
        if result.is_quantized or result.is_mkldnn:
            raise NotImplementedError(
                f"{op.name()}: the device 'ocl' has no quantised or MKL-DNN tensors"
            )
        given = next((ours for ours, copy in copies.values() if copy is result), None)
        return _moved(result, DEVICE) if given is None else given

    given, chosen = map_values(to_host, (arguments, options))
    outcome = map_tensors(from_host, _on_the_cpu(op, given, chosen))
    formals = {formal.name: formal for formal in hooks.schema(op).arguments}
    for name, value in (dict(zip(formals, arguments, strict=False)) | options).items():
        for tensor in filter(is_ours, tensors_in(value) if formals[name].is_write else []):
            _write_back(*copies[id(tensor)])
    _core.count_host_fallback()
    if op.name() not in warned:
        warned.add(op.name())
        warnings.warn(
            f"anygpu: {op.name()} has no kernel for 'ocl', and ran on the CPU", stacklevel=2
        )
    return outcome


def _bytes_of(tensor: Any) -> Any:
    """With each element's bytes along one more dimension."""
    size = tensor.itemsize
    layout = (*tensor.shape, size), (*(step * size for step in tensor.stride()), 1)
    return tensor_on(tensor.untyped_storage(), torch.uint8, *layout, tensor.storage_offset() * size)


def without_our_types(op: Any, like: Any, *arguments: Any, **options: Any) -> Any:
    """An op on a type that the compiler lacks, such as complex128. The device holds, copies and
    converts it. `like` is the Shape of its result."""
    if op is aten.copy_.default and arguments[0].dtype == arguments[1].dtype:
        _bytes_of(arguments[0]).copy_(_bytes_of(arguments[1]))
        return arguments[0]
    if op is aten.copy_.default and arguments[0].is_complex():
        parts, source = torch.view_as_real(arguments[0]), arguments[1]
        if source.is_complex():
            parts.copy_(torch.view_as_real(source))
        else:
            parts.copy_(torch.stack([source, torch.zeros_like(source)], -1))
        return arguments[0]
    if op is aten.clone.default or (op is aten._to_copy.default and like.dtype.is_complex):
        blank = torch.empty_strided(like.sizes, like.strides, dtype=like.dtype, device=DEVICE)
        return blank.copy_(arguments[0])
    if op in (aten.empty.memory_format, aten.empty_strided.default):
        blank = torch.empty(like.bytes_spanned(), dtype=torch.uint8, device=DEVICE)
        return tensor_on(blank.untyped_storage(), like.dtype, like.sizes, like.strides)
    return through_the_host(op, *arguments, **options)
