"""DLPack within PyTorch. Other frameworks cannot read our addresses, and must ask for a copy."""

import ctypes
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import hooks
from anygpu._torch.tensors import is_ours

_EXTENSION_DEVICE = 12
# Where each version of the capsule keeps its owner, by the name that it has once it is taken.
_PLACE_OF_OWNER = {b"used_dltensor": 48, b"used_dltensor_versioned": 8}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_content_of = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _exported(capsule: Any) -> Any:
    """The tensor that PyTorch made the capsule of. It is the first field of the owner."""
    name = _name_of(capsule)
    owner = ctypes.c_size_t.from_address(_content_of(capsule, name) + _PLACE_OF_OWNER[name])
    return hooks.tensor_at(ctypes.c_size_t.from_address(owner.value).value)


def _imported(capsule: Any) -> Any:
    """PyTorch would make a storage with the same address, and without the cell."""
    tensor = hooks.from_dlpack(capsule)
    if not is_ours(tensor):
        return tensor
    if tensor.numel() == 0:
        return tensor.new_empty(tensor.shape)
    if tensor.data_ptr() < _core.FIRST_ADDRESS:
        raise BufferError("this capsule is of another library's device: ask for a copy on the CPU")
    return _exported(capsule).detach()


def register() -> None:
    theirs = torch.Tensor.__dlpack_device__
    torch.Tensor.__dlpack_device__ = lambda x: (_EXTENSION_DEVICE, 0) if is_ours(x) else theirs(x)
    hooks.import_capsules_with(_imported)
