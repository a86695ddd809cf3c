"""Plain tensors whose storage has an address that is never read, and a cell of the recorder."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import hooks

DEVICE = torch.device("privateuseone", 0)  # This name holds before ours is given, too.
DTYPES = {
    torch.bool: "pred",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.complex64: "c64",
    **{getattr(torch, f"int{bits}"): f"s{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"u{bits}" for bits in (8, 16, 32, 64)},
    **{
        getattr(torch, f"float8_{kind}"): f"f8{kind}"
        for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")
    },
}
# DLPack's.
_TYPE_CODES = {
    dtype: {"s": 0, "u": 1, "f": 2, "b": 4, "c": 5, "p": 6}[name[0]]
    for dtype, name in DTYPES.items()
    if not name.startswith("f8")
}


@dataclass(frozen=True, slots=True)
class Given:
    """A result that is one of the call's tensors."""

    number: int


@dataclass(slots=True)
class Shape:
    """A result that is a new tensor."""

    dtype: Any
    sizes: list[int]
    strides: list[int]

    def bytes_spanned(self) -> int:
        last = sum([(n - 1) * step for n, step in zip(self.sizes, self.strides, strict=True)])
        return 0 if 0 in self.sizes else int((last + 1) * self.dtype.itemsize)


def is_ours(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == hooks.NAME


def cell_of(tensor: Any) -> int:
    """A cell is known by the address of its storage."""
    return int(tensor.untyped_storage().data_ptr())


def has_cell(storage: Any) -> bool:
    return storage.device == DEVICE and _core.has_cell(storage.data_ptr())


def blank_like(dtype: Any, sizes: Any, strides: Any) -> _core.Blank | None:
    """None if DLPack lacks the type."""
    code = _TYPE_CODES.get(dtype)
    return None if code is None else _core.Blank(code, 8 * dtype.itemsize, sizes, strides)


def blank_bytes(count: int) -> _core.Blank:
    return _core.Blank(_TYPE_CODES[torch.uint8], 8, [count], [1])


def tensor_on(storage: Any, dtype: Any, sizes: Any, strides: Any, offset: int = 0) -> Any:
    tensor = hooks.blank_tensor((0,), dtype)
    hooks.set_storage(tensor, storage, offset, sizes, strides)
    return tensor


def bytes_spanned(tensor: Any) -> int:
    """From the start of its storage to its last element."""
    size = Shape(tensor.dtype, tensor.shape, tensor.stride()).bytes_spanned()
    return size and size + tensor.storage_offset() * tensor.itemsize


def memory_format_of(tensor: Any) -> Any:
    """Channels last, if its strides grow from the channels over the picture to the batch."""
    rank = tensor.dim()
    if rank not in (4, 5) or tensor.layout != torch.strided or not tensor.numel():
        return torch.contiguous_format
    sizes, strides, end = tensor.shape, tensor.stride(), 1
    for dim in (1, *range(rank - 1, 1, -1), 0):
        if strides[dim] < end or (dim == 0 and end == strides[1]):
            return torch.contiguous_format
        end = strides[dim] * sizes[dim]
    return torch.channels_last if rank == 4 else torch.channels_last_3d


def covers(layout: tuple[Any, Any, Any, int], storage_bytes: int) -> bool:
    """Whether a tensor with that type, sizes, strides and offset is all of its storage."""
    dtype, sizes, strides, offset = layout
    step = 1
    for stride, size in sorted(zip(strides, sizes, strict=True)):
        if size != 1 and stride != step and 0 not in sizes:
            return False
        step *= size
    return bool(offset == 0 and step * dtype.itemsize == storage_bytes)


def layout_of(tensor: Any) -> tuple[Any, Any, Any, int]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


def is_whole(tensor: Any) -> bool:
    size = tensor.untyped_storage().nbytes()
    if size == tensor.nbytes > 0 and tensor.is_contiguous():
        return bool(tensor.storage_offset() == 0)
    return covers(layout_of(tensor), size)


def map_values(function: Callable[[Any], Any], value: Any) -> Any:
    """Through lists, tuples and dicts."""
    if isinstance(value, dict):
        return {name: map_values(function, item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [map_values(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    return map_values(lambda x: function(x) if isinstance(x, torch.Tensor) else x, value)


def tensors_in(value: Any) -> list[Any]:
    found: list[Any] = []
    map_tensors(found.append, value)
    return found
