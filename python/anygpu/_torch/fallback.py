"""The last resort: an op runs on the CPU, and says so."""

import warnings
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import hooks
from anygpu._torch.tensors import DEVICE, is_ours, map_tensors, map_values, tensor_on, tensors_in

aten = torch.ops.aten
warned: set[str] = set()


def overload_for(op: Any, arguments: tuple[Any, ...]) -> Any:
    """A kernel may get a number for a tensor, which only another overload takes from Python."""
    pairs = zip(hooks.schema(op).arguments, arguments, strict=False)
    has_number = any(str(a.type) == "Tensor" and isinstance(v, int | float) for a, v in pairs)
    return op.overloadpacket if has_number else op


def through_the_host(op: Any, *arguments: Any, **options: Any) -> Any:
    copies: dict[int, tuple[Any, Any]] = {}

    def to_host(value: Any) -> Any:
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if not is_ours(value):
            return value
        return copies.setdefault(id(value), (value, value.cpu()))[1]

    def from_host(result: Any) -> Any:
        if result.layout != torch.strided or result.is_quantized:
            raise NotImplementedError(
                f"{op.name()}: the device 'ocl' has no sparse or quantised tensors"
            )
        given = next((ours for ours, copy in copies.values() if copy is result), None)
        return result.to(DEVICE) if given is None else given

    given, chosen = map_values(to_host, (arguments, options))
    outcome = map_tensors(from_host, overload_for(op, given)(*given, **chosen))
    formals = {formal.name: formal for formal in hooks.schema(op).arguments}
    for name, value in (dict(zip(formals, arguments, strict=False)) | options).items():
        for tensor in filter(is_ours, tensors_in(value) if formals[name].is_write else []):
            copy = copies[id(tensor)][1]
            (tensor if tensor.shape == copy.shape else tensor.resize_(copy.shape)).copy_(copy)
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
    """An op on a type that the compiler lacks, such as complex128. The device holds and copies its
    bytes. `like` has the results' layouts."""
    if op is aten.copy_.default and arguments[0].dtype == arguments[1].dtype:
        _bytes_of(arguments[0]).copy_(_bytes_of(arguments[1]))
        return arguments[0]
    if op is aten.clone.default:
        blank = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=DEVICE)
        return blank.copy_(arguments[0])
    if op in (aten.empty.memory_format, aten.empty_strided.default):
        blank = torch.empty(like.untyped_storage().nbytes(), dtype=torch.uint8, device=DEVICE)
        return tensor_on(blank.untyped_storage(), like.dtype, like.shape, like.stride())
    return through_the_host(op, *arguments, **options)
