"""The C++ objects that PyTorch asks of a device: src/python/torch_guard.cpp has their methods."""

import ctypes
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from anygpu import _core
from anygpu._torch.hooks import AUTOCAST_KEY, NAME, address_of, implement, implement_the_rest

_C = torch._C


class _Hooks(_C._acc.PrivateUse1Hooks):  # type: ignore[misc, name-defined]
    def is_available(self) -> bool:
        return bool(torch.ocl.is_available())

    def has_primary_context(self, _index: int) -> bool:
        return bool(torch.ocl.is_initialized())

    def is_built(self) -> bool:
        return True


def _virtual_methods(header: str) -> list[str]:
    """In the order of the header that PyTorch ships, or none if it is missing."""
    path = Path(torch.__file__).parent / "include" / header
    if not path.is_file():
        return []
    code = re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", path.read_text(encoding="utf-8"))
    names = re.findall(r"\bvirtual\s[^(]*?(~?\w+)\(", code)
    destructor_slots = 1 if sys.platform == "win32" else 2
    return [name for name in names for _ in range(destructor_slots if name[0] == "~" else 1)]


def _native_guard() -> Any:
    alike_in_all_versions = [
        "type", "exchangeDevice", "getDevice", "setDevice", "uncheckedSetDevice", "getStream",
        "getDefaultStream", "getStreamFromGlobalPool", "getNewStream", "exchangeStream",
    ]  # fmt: skip
    guard = _C._acc.DeviceGuard()
    methods = _virtual_methods("c10/core/impl/DeviceGuardImplInterface.h")
    _core.make_guard_native(address_of(guard), methods or alike_in_all_versions)
    return guard


def _host_allocator() -> int:
    """What c10::GetCPUAllocator() returns."""
    if sys.platform == "win32":
        get = ctypes.CDLL("c10.dll")["?GetCPUAllocator@c10@@YAPEAUAllocator@1@XZ"]
    else:
        get = ctypes.CDLL(_C.__file__)["_ZN3c1015GetCPUAllocatorEv"]
    get.restype = ctypes.c_size_t
    return int(get())


def _native_hooks() -> Any:
    hooks = _Hooks()
    methods = _virtual_methods("ATen/detail/AcceleratorHooksInterface.h")
    allocator_methods = _virtual_methods("c10/core/Allocator.h")
    if methods and allocator_methods:
        _core.give_pinned_allocator(
            address_of(hooks), methods, _host_allocator(), allocator_methods
        )
    else:
        implement(torch.ops.aten._pin_memory.default, lambda x, device=None: x.clone(), "CPU")
    return hooks


def register_device(module: ModuleType) -> None:
    _setup_privateuseone_for_python_backend(NAME, module, _native_hooks(), _native_guard())
    implement_the_rest(torch.library.fallthrough_kernel, AUTOCAST_KEY)
