"""Plain tensors whose storage has an address that is never read, and a cell of the recorder."""

from collections.abc import Callable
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


def is_ours(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == hooks.NAME


def storage_of(cell: _core.Cell) -> Any:
    storage = hooks.storage_at(_core.next_address(cell.bytes), DEVICE, cell.bytes)
    storage.cell = cell
    return storage


def tensor_on(storage: Any, dtype: Any, sizes: Any, strides: Any, offset: int = 0) -> Any:
    tensor = hooks.blank_tensor((0,), dtype)
    hooks.set_storage(tensor, storage, offset, sizes, strides)
    return tensor


def bytes_spanned(tensor: Any) -> int:
    """From the start of its storage to its last element."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return 0 if tensor.numel() == 0 else (tensor.storage_offset() + last + 1) * tensor.itemsize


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
    return covers(layout_of(tensor), tensor.untyped_storage().nbytes())


def map_values(function: Callable[[Any], Any], value: Any) -> Any:
    """Through lists, tuples and dicts."""
    if isinstance(value, dict):
        return {name: map_values(function, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_values(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    return map_values(lambda x: function(x) if isinstance(x, torch.Tensor) else x, value)


def tensors_in(value: Any) -> list[Any]:
    found: list[Any] = []
    map_tensors(found.append, value)
    return found
