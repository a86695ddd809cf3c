"""The methods of a storage that PyTorch would carry out on its address, or with an allocator."""

import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage

from anygpu import _core
from anygpu._torch import hooks
from anygpu._torch.tensors import DEVICE, cell_of, has_cell, tensor_on

_Method = Callable[..., Any]


def _bytes_in(storage: Any) -> Any:
    return tensor_on(storage, torch.uint8, (storage.nbytes(),), (1,))


def _write_file(storage: Any, *arguments: Any) -> Any:
    return storage.cpu()._write_file(*arguments)


def _set_from_file(storage: Any, *arguments: Any) -> Any:
    return storage.copy_(torch.UntypedStorage(storage.nbytes())._set_from_file(*arguments))


def _byteswap(storage: Any, *arguments: Any) -> None:
    copy = storage.cpu()
    copy._byteswap(*arguments)
    storage.copy_(copy)


def _item(storage: Any, index: Any) -> Any:
    if isinstance(index, slice):
        raise NotImplementedError("a storage on 'ocl' has no slices: slice a tensor on it instead")
    return _bytes_in(storage)[index].item()


def resize(storage: Any, size: int) -> Any:
    """Offloading and FSDP free a tensor's memory this way, and later give it back."""
    if size != storage.nbytes():
        resized = torch.empty(size, dtype=torch.uint8, device=storage.device)
        if kept := min(size, storage.nbytes()):
            resized[:kept] = _bytes_in(storage)[:kept]
        _core.assign_cell(storage.data_ptr(), cell_of(resized))
        hooks.set_storage_size(storage, size)
    return storage


def _share_memory(storage: Any) -> Any:
    storage.is_meant_to_be_shared = True
    return storage


def _for_another_process(storage: Any) -> Any:
    """OpenCL shares no memory between processes, so the other gets a copy."""
    if hasattr(storage, "is_meant_to_be_shared"):
        raise RuntimeError("processes cannot share memory on 'ocl': share a tensor on the CPU")
    return _from_another_process, (storage.cpu(),)


def _from_another_process(storage: Any) -> Any:
    return storage.to(device=DEVICE)


_METHODS: dict[str, Any] = {
    "_write_file": _write_file,
    "_set_from_file": _set_from_file,
    "_byteswap": _byteswap,
    "__getitem__": _item,
    "resize_": resize,
    "share_memory_": _share_memory,
    "tolist": lambda storage: _bytes_in(storage).tolist(),
}


def _either(theirs: _Method, ours: _Method) -> _Method:
    @functools.wraps(theirs)
    def method(storage: Any, *arguments: Any) -> Any:
        return (ours if has_cell(storage) else theirs)(storage, *arguments)

    return method


def register() -> None:
    for name, ours in _METHODS.items():
        setattr(torch.UntypedStorage, name, _either(getattr(torch.UntypedStorage, name), ours))
    ForkingPickler.register(torch.UntypedStorage, _either(reduce_storage, _for_another_process))


def install() -> None:
    """For a new storage PyTorch would ask an allocator, which Python cannot give it."""
    storage, theirs = torch.UntypedStorage, torch.UntypedStorage.__new__

    def new(kind: type, *arguments: Any, **options: Any) -> Any:
        if options.get("device") is None or torch.device(options["device"]).type != hooks.NAME:
            return theirs(kind, *arguments, **options)
        content = arguments[0] if arguments else 0
        make = torch.empty if isinstance(content, int) else torch.tensor
        return make(content, dtype=torch.uint8, device=options["device"]).untyped_storage()

    storage.__new__ = staticmethod(new)
    storage.new = lambda self: storage(device=self.device)
    torch.utils.generate_methods_for_privateuse1_backend(
        for_tensor=False, for_module=False, for_packed_sequence=False, for_storage=True
    )
