"""All that we use of PyTorch's private interfaces. Importing it fails if one is missing."""

import contextlib
import ctypes
import functools
import gc
import importlib
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._prims_common import (
    ELEMENTWISE_TYPE_PROMOTION_KIND,
    elementwise_dtypes,
    suggest_memory_format,
)
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from anygpu import _core

NAME = "ocl"
KEY, AUTOGRAD_KEY, AUTOCAST_KEY = "PrivateUse1", "AutogradPrivateUse1", "AutocastPrivateUse1"

_C = torch._C
DEVICE_TYPE = int(_C._autograd.DeviceType.PrivateUse1)
CPU_KEYS = _C.DispatchKeySet(_C.DispatchKey.CPU)
storage_at = _C._construct_storage_from_data_pointer
blank_tensor = _C._acc.create_empty_tensor
from_dlpack = _C._from_dlpack
op_names = _C._dispatch_get_all_op_names
has_kernel = _C._dispatch_has_kernel_for_dispatch_key
decomposition_of = decomposition_table.get
memory_format_of = suggest_memory_format
matmul_precision = functools.partial(_C._get_fp32_precision_getter, "cuda", "matmul")
allows_fp16_sums = _C._get_cublas_allow_fp16_accumulation
without_autocast = functools.partial(
    _C._ExcludeDispatchKeyGuard, _C.DispatchKeySet(_C.DispatchKey.AutocastPrivateUse1)
)
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset._handle.redispatch_boxed
_Inductor = torch._TorchCompileInductorWrapper
_libraries: dict[str, Any] = {}


def schema(op: Any) -> Any:
    return op._schema


def set_storage(tensor: Any, storage: Any, offset: int, sizes: Any, strides: Any) -> None:
    _set_storage(CPU_KEYS, tensor, storage, offset, sizes, strides)


def on_the_cpu_key(op: Any, key: str = "CPU") -> Callable[..., Any]:
    """The CPU's kernel, for an op that touches only sizes and strides."""
    return functools.partial(
        op._handle.redispatch_boxed, _C.DispatchKeySet(_C._parse_dispatch_key(key))
    )


def ops_with_kernel(key: str) -> list[Any]:
    names = _C._dispatch_get_registrations_for_dispatch_key(key)
    lookup = torch._library.utils.lookup_op
    return [lookup(name) for name in names if name.startswith("aten::")]


def nested_layout(tensor: Any) -> tuple[Any, Any, Any]:
    """The sizes, strides and offsets of its pieces."""
    return (
        tensor._nested_tensor_size(),
        tensor._nested_tensor_strides(),
        tensor._nested_tensor_storage_offsets(),
    )


@functools.cache
def _place_of_storage_size() -> int:
    """Where a c10::StorageImpl keeps its size, found in one whose size we know."""
    size = 0x1234567890
    probe = storage_at(0, torch.device("cpu"), size)
    return 8 * list((ctypes.c_int64 * 10).from_address(probe._cdata)).index(size)


def set_storage_size(storage: Any, size: int) -> None:
    ctypes.c_int64.from_address(storage._cdata + _place_of_storage_size()).value = size


def is_plain_data(tensor: Any) -> bool:
    """Not of a subclass that carries out ops itself, such as a fake or a distributed tensor."""
    return not _C._dispatch_keys(tensor).has(_C.DispatchKey.Python)


def common_dtype(operands: list[Any]) -> Any:
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    return elementwise_dtypes(*operands, type_promotion_kind=kind)[1]


def _library(namespace: str) -> Any:
    if namespace not in _libraries:
        _libraries[namespace] = torch.library.Library(namespace, "IMPL")
    return _libraries[namespace]


def implement(op: Any, function: Callable[..., Any], key: str = KEY) -> None:
    with warnings.catch_warnings(action="ignore"):  # Of kernels that we mean to replace.
        _library(op.namespace).impl(op, function, key)


def implement_the_rest(function: Callable[..., Any], key: str = KEY) -> None:
    with warnings.catch_warnings(action="ignore"):
        _library("_").fallback(function, key)


def import_what_ops_need() -> None:
    """Meta kernels would import it in the middle of an op, where Ctrl-C breaks it for good."""
    importlib.import_module("torch._dynamo")


def slot_is_taken() -> bool:
    return bool(_C._get_privateuse1_backend_name() != "privateuseone")


def has_own_accelerator() -> bool:
    with warnings.catch_warnings(action="ignore"):
        has_cuda = torch.backends.cuda.is_built() and torch.cuda.device_count() > 0
    return bool(has_cuda or torch.backends.mps.is_available() or torch.xpu._is_compiled())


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


def _address_of(bound: Any) -> int:
    """The first field of a pybind11 object is the address of the C++ one."""
    return ctypes.c_size_t.from_address(id(bound) + object.__basicsize__).value


def _native_guard() -> Any:
    alike_in_all_versions = [
        "type", "exchangeDevice", "getDevice", "setDevice", "uncheckedSetDevice", "getStream",
        "getDefaultStream", "getStreamFromGlobalPool", "getNewStream", "exchangeStream",
    ]  # fmt: skip
    guard = _C._acc.DeviceGuard()
    methods = _virtual_methods("c10/core/impl/DeviceGuardImplInterface.h")
    _core.make_guard_native(_address_of(guard), methods or alike_in_all_versions)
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
            _address_of(hooks), methods, _host_allocator(), allocator_methods
        )
    else:
        implement(torch.ops.aten._pin_memory.default, lambda x, device=None: x.clone(), "CPU")
    return hooks


def register_device(module: ModuleType) -> None:
    _setup_privateuseone_for_python_backend(NAME, module, _native_hooks(), _native_guard())
    implement_the_rest(torch.library.fallthrough_kernel, AUTOCAST_KEY)
    _make_storages_with(module)


def answer_for_the_accelerator(answers: dict[str, Callable[..., Any]]) -> None:
    """Replaces the functions that all of `torch.accelerator` is written in."""
    for name, answer in answers.items():
        if hasattr(_C, f"_accelerator_{name}"):
            setattr(_C, f"_accelerator_{name}", answer)


def _make_storages_with(module: ModuleType) -> None:
    """PyTorch would ask an allocator, which Python cannot give it."""
    base, storage = _C.StorageBase, torch.UntypedStorage

    def new(kind: type, *arguments: Any, **options: Any) -> Any:
        if options.get("device") is None or torch.device(options["device"]).type != NAME:
            return base.__new__(kind, *arguments, **options)
        content = arguments[0] if arguments else 0
        make = torch.empty if isinstance(content, int) else torch.tensor
        return make(content, dtype=torch.uint8, device=options["device"]).untyped_storage()

    storage.__new__ = staticmethod(new)
    storage.new = lambda self: storage(device=self.device)


def make_generators() -> None:
    """Python cannot register a kind of generator, so ours is the CPU's under our device's name."""
    base = _C.Generator

    class Kind(type(base)):  # type: ignore[misc]
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, base)

    class Generator(base, metaclass=Kind):  # type: ignore[misc, valid-type]
        __module__, __qualname__ = "torch", "Generator"  # Where pickle finds it.
        device = torch.device(NAME, 0)

        def __new__(cls, device: Any = "cpu") -> Any:
            return base.__new__(cls) if torch.device(device).type == NAME else base(device)

        def __init__(self, device: Any = "cpu") -> None:
            pass

    if torch.Generator is base:
        torch.Generator = Generator


around_backward: Callable[[], Any] = contextlib.nullcontext
"""Makes a context for each backward pass."""


def run_backward_in_the_calling_thread() -> None:
    """As on the CPU. A backward pass only records, and so it hears Ctrl-C, and its late errors are
    raised in the thread that asked for it."""

    class Engine(_C._ImperativeEngine):  # type: ignore[misc, name-defined]
        def run_backward(self, *arguments: Any, **options: Any) -> Any:
            with torch.autograd.set_multithreading_enabled(False), around_backward():
                return super().run_backward(*arguments, **options)

    torch.autograd.Variable._execution_engine = Engine()


def replace_attribute(kind: type, name: str, value: Any) -> None:
    """Of a class that is written in C, and so refuses `setattr`."""
    gc.get_referents(vars(kind))[0][name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def cast_custom_inputs_with(rename: Callable[[str], str]) -> None:
    """`custom_fwd` casts the tensors of the device that it names."""
    cast = torch.amp.autocast_mode._cast
    torch.amp.autocast_mode._cast = lambda value, kind, dtype: cast(value, rename(kind), dtype)


def overload_of(op: Any) -> Any:
    """An op that a script defines, as `torch.library` takes it: by name, or as an object."""
    if isinstance(op, str):
        return torch._library.utils.lookup_op(op)
    return getattr(op, "_opoverload", op)


def print_from_the_host(is_ours: Callable[[Any], bool]) -> None:
    """Formatting takes some twenty ops, and each would be compiled."""
    text_of = torch._tensor_str._tensor_str
    torch._tensor_str._tensor_str = lambda x, indent: text_of(x.cpu() if is_ours(x) else x, indent)


def compile_with(compiler: Callable[..., Any], is_ours: Callable[[Any], bool]) -> None:
    """Has `torch.compile` hand graphs of ATen ops to the compiler, if an input is ours."""
    inductor = _Inductor.__call__

    def call(self: Any, graph: Any, inputs: list[Any], **options: Any) -> Any:
        values = [node.meta.get("example_value") for node in graph.graph.nodes]
        if not any(map(is_ours, [*inputs, *values])):
            return inductor(self, graph, inputs, **options)
        from torch._dynamo.backends.common import aot_autograd
        from torch._functorch.aot_autograd import make_boxed_func

        def boxed(module: Any, _examples: Any) -> Any:
            return make_boxed_func(compiler(module))

        return aot_autograd(fw_compiler=boxed, keep_inference_input_mutations=True)(graph, inputs)

    _Inductor.__call__ = call


def finished_work(result: Any) -> Any:
    """What a collective op returns, for one that is through."""
    future = torch.futures.Future()
    future.set_result(result)
    return _C._distributed_c10d._create_work_from_future(future).boxed()
