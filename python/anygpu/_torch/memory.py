"""The ops that move bytes between the host and the device, or change a tensor's storage."""

from collections.abc import Callable
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import choice, hooks, storages
from anygpu._torch.kernel import resolved
from anygpu._torch.tensors import (
    DEVICE,
    DTYPES,
    blank_bytes,
    blank_like,
    bytes_spanned,
    cell_of,
    is_ours,
    is_whole,
    tensor_on,
)

aten = torch.ops.aten
_Function = Callable[..., Any]
# To read all of such a storage takes less time than to launch a kernel that copies a part.
_SMALL_STORAGE = 4096
VIEWS = [
    getattr(aten, name).default
    for name in (
        "as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex",
        "is_set_to",
    )
]  # fmt: skip


def _upload(source: Any, dtype: Any) -> Any:
    """The narrower type crosses the bus, unless the device lacks it."""
    if not source.is_cpu or source.requires_grad or source.is_conj() or source.is_neg():
        source = source.detach().cpu().resolve_conj().resolve_neg()
    if dtype.itemsize < source.itemsize or source.dtype not in DTYPES:
        source = source.to(dtype)
    if not is_whole(source):
        source = source.contiguous()
    layout = source.dtype, source.shape, source.stride()
    if blank := blank_like(*layout):
        return _core.upload(source.data_ptr(), source.nbytes, blank)
    untyped = _core.upload(source.data_ptr(), source.nbytes, blank_bytes(source.nbytes))
    return tensor_on(untyped.untyped_storage(), *layout)


def _download(source: Any) -> Any:
    source = resolved(source)
    cell = cell_of(source)
    size = _core.cell_bytes(cell)
    if size != source.nbytes or not is_whole(source):
        if size <= _SMALL_STORAGE and size >= bytes_spanned(source) > 0:
            whole = torch.empty(-(-size // source.itemsize), dtype=source.dtype, device="cpu")
            _core.download(cell, whole.data_ptr())
            return whole.as_strided(source.shape, source.stride(), source.storage_offset()).clone()
        source = source.clone()
    copy = torch.empty_strided(source.shape, source.stride(), dtype=source.dtype, device="cpu")
    _core.download(cell_of(source), copy.data_ptr())
    return copy


def _shares(target: Any, source: Any) -> bool:
    """Has the target hold the source's very bytes, if that is a copy."""
    alike = all(getattr(target, name) == getattr(source, name) for name in ("dtype", "shape"))
    cells = cell_of(target), cell_of(source)
    if (
        alike
        and target.stride() == source.stride()
        and is_whole(target)
        and _core.cell_bytes(cells[0]) == _core.cell_bytes(cells[1])
        and is_whole(source)
    ):
        _core.assign_cell(*cells)
        return True
    return False


def _copy(on_device: _Function) -> _Function:
    def copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
        if not isinstance(source, torch.Tensor):
            return target.fill_(source)
        if not is_ours(target):
            return target if target.is_meta else target.copy_(_download(source))
        if target.is_conj() or target.is_neg():
            plain = tensor_on(
                target.untyped_storage(),
                target.dtype,
                target.shape,
                target.stride(),
                target.storage_offset(),
            )
            source = source.to(target.dtype).conj() if target.is_conj() else source
            copy(plain, -source if target.is_neg() else source)
            return target
        if not is_ours(source):
            source = _upload(source, target.dtype)
            if _shares(target, source):
                return target
        if source.shape != target.shape:
            source = source.expand(target.shape)
        return on_device(target, source)

    return copy


def _to_copy(on_device: _Function) -> _Function:
    def to_copy(
        source: Any,
        *,
        device: Any = None,
        non_blocking: bool = False,
        pin_memory: Any = None,
        **options: Any,
    ) -> Any:
        if device is not None and device.type != hooks.NAME:
            if device.type == "meta":
                return torch.empty_like(source, device=device, **options)
            copy = _download(source)
            changes = (
                options.get("dtype") not in (None, copy.dtype)
                or device.type != "cpu"
                or options.get("memory_format") is not None
            )
            return aten._to_copy(copy, device=device, **options) if changes else copy
        if device is not None and device.index:
            choice.set_device(device)
        if not is_ours(source):
            source = _upload(source, options.get("dtype") or source.dtype)
            if options.get("dtype") in (None, source.dtype) and options.get("memory_format") in (
                None,
                torch.preserve_format,
            ):
                return source
        # A lazy module's parameter is empty, and refuses to tell its shape.
        return on_device(source.data if torch.nn.parameter.is_lazy(source) else source, **options)

    return to_copy


def _with_device_checked(make: _Function) -> _Function:
    def checked(*arguments: Any, **options: Any) -> Any:
        if options.get("device") is not None and options["device"].index:
            choice.set_device(options["device"])
        return make(*arguments, **options)

    return checked


def _place(tensor: Any, storage: Any, offset: int, sizes: Any, strides: Any = ()) -> Any:
    storage = getattr(storage, "_untyped_storage", storage)
    if storage.device != DEVICE:
        raise RuntimeError(f"a tensor on {DEVICE} cannot take a storage on {storage.device}")
    shape = torch.empty(sizes, dtype=tensor.dtype, device="meta")
    shape = torch.empty_strided(sizes, strides or shape.stride(), dtype=tensor.dtype, device="meta")
    needed = shape.numel() and offset * tensor.itemsize + bytes_spanned(shape)
    if needed > storage.nbytes():
        storages.resize(storage, needed)
    hooks.set_storage(tensor, storage, offset, sizes, shape.stride())
    return tensor


def _resize(tensor: Any, sizes: Any, *, memory_format: Any = None) -> Any:
    if tuple(sizes) == tensor.shape and memory_format is None:
        return tensor
    strides = torch.empty(sizes, device="meta", memory_format=memory_format).stride()
    return _place(tensor, tensor.untyped_storage(), tensor.storage_offset(), sizes, strides)


def _set_to(tensor: Any, source: Any) -> Any:
    return _place(
        tensor, source.untyped_storage(), source.storage_offset(), source.shape, source.stride()
    )


def kernels(lowered: dict[Any, _Function]) -> dict[Any, _Function]:
    """Some of them wrap the lowered op."""
    makers = (
        aten.empty.memory_format,
        aten.empty_strided.default,
        aten.zeros.default,
        aten.ones.default,
        aten.full.default,
    )
    return {
        **{op: hooks.on_the_cpu_key(op) for op in VIEWS},
        **{op: _with_device_checked(lowered[op]) for op in makers},
        aten.copy_.default: _copy(lowered[aten.copy_.default]),
        aten._to_copy.default: _to_copy(lowered[aten._to_copy.default]),
        aten._local_scalar_dense.default: lambda source: _download(source).item(),
        aten._lazy_clone.default: torch.clone,
        aten.resize_.default: _resize,
        aten.set_.default: lambda tensor: _set_to(tensor, tensor.new_empty(0)),
        aten.set_.source_Tensor: _set_to,
        aten.set_.source_Storage: lambda tensor, source: _place(
            tensor, source, 0, (source.nbytes() // tensor.itemsize,)
        ),
        aten.set_.source_Storage_storage_offset: _place,
        aten.record_stream.default: lambda tensor, stream: None,
    }
