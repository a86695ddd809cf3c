"""All that we use of PyTorch's private interfaces. Importing it fails if one is missing."""

import ctypes
import functools
import importlib
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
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


def on_the_cpu_key(op: Any) -> Callable[..., Any]:
    """The CPU's kernel, for an op that touches only sizes and strides."""
    return functools.partial(op._handle.redispatch_boxed, CPU_KEYS)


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


def _guard_methods() -> list[str]:
    """In the order of the header that PyTorch ships. The first ten are alike in all versions."""
    header = Path(torch.__file__).parent / "include/c10/core/impl/DeviceGuardImplInterface.h"
    if header.is_file():
        code = re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", header.read_text(encoding="utf-8"))
        return re.findall(r"\bvirtual\s[^(]*?(\w+)\(", code)
    return [
        "type", "exchangeDevice", "getDevice", "setDevice", "uncheckedSetDevice", "getStream",
        "getDefaultStream", "getStreamFromGlobalPool", "getNewStream", "exchangeStream",
    ]  # fmt: skip


def _native_guard() -> Any:
    guard = _C._acc.DeviceGuard()
    # The first field of a pybind11 object is the address of the C++ one.
    address = ctypes.c_size_t.from_address(id(guard) + object.__basicsize__).value
    _core.make_guard_native(address, _guard_methods())
    return guard


def register_device(module: ModuleType) -> None:
    _setup_privateuseone_for_python_backend(NAME, module, _Hooks(), _native_guard())
    # There is no allocator of pinned memory to register. Our uploads pin their own.
    implement(torch.ops.aten._pin_memory.default, lambda x, device=None: x.clone(), "CPU")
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
        device = torch.device(NAME, 0)

        def __new__(cls, device: Any = "cpu") -> Any:
            return base.__new__(cls) if torch.device(device).type == NAME else base(device)

        def __init__(self, device: Any = "cpu") -> None:
            pass

    if torch.Generator is base:
        torch.Generator = Generator


def run_backward_in_the_calling_thread() -> None:
    """As on the CPU. A backward pass only records, and so it hears Ctrl-C, and its late errors are
    raised in the thread that asked for it."""

    class Engine(_C._ImperativeEngine):  # type: ignore[misc, name-defined]
        def run_backward(self, *arguments: Any, **options: Any) -> Any:
            with torch.autograd.set_multithreading_enabled(False):
                return super().run_backward(*arguments, **options)

    torch.autograd.Variable._execution_engine = Engine()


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
