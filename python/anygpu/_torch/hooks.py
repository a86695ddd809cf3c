"""Plain names for PyTorch's private interfaces. Importing it fails if one is missing."""

import contextlib
import ctypes
import functools
import gc
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._prims_common import (
    ELEMENTWISE_TYPE_PROMOTION_KIND,
    elementwise_dtypes,
)

from anygpu import _core

NAME = "ocl"
KEY, AUTOGRAD_KEY, AUTOCAST_KEY = "PrivateUse1", "AutogradPrivateUse1", "AutocastPrivateUse1"

_C = torch._C
DEVICE_TYPE = int(_C._autograd.DeviceType.PrivateUse1)
CPU_KEYS = _C.DispatchKeySet(_C.DispatchKey.CPU)
storage_at = _C._construct_storage_from_data_pointer
Engine = _C._ImperativeEngine
blank_tensor = _C._acc.create_empty_tensor
from_dlpack = _C._from_dlpack
storage_at = torch._C._construct_storage_from_data_pointer  # It does not own the memory.
op_names = _C._dispatch_get_all_op_names
has_kernel = _C._dispatch_has_kernel_for_dispatch_key
decomposition_of = decomposition_table.get
matmul_precision = functools.partial(_C._get_fp32_precision_getter, "cuda", "matmul")
allows_fp16_sums = _C._get_cublas_allow_fp16_accumulation
without_autocast = functools.partial(
    _C._ExcludeDispatchKeyGuard, _C.DispatchKeySet(_C.DispatchKey.AutocastPrivateUse1)
)
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset._handle.redispatch_boxed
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


def sparse_parts(tensor: Any) -> tuple[Any, Any]:
    """The indices and values of a COO tensor, coalesced or not."""
    return tensor._indices(), tensor._values()


def sparse_from(indices: Any, values: Any, shape: Any, is_coalesced: bool = False) -> Any:
    return torch.sparse_coo_tensor(
        indices,
        values,
        shape,
        device=values.device,
        check_invariants=False,
        is_coalesced=is_coalesced,
    )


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


def tensor_at(address: int) -> Any:
    """The tensor whose c10::TensorImpl is there."""
    make = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_size_t] * 3)
    return _C._wrap_tensor_impl(make(("PyCapsule_New", ctypes.pythonapi))(address, 0, 0))


def import_capsules_with(function: Callable[[Any], Any]) -> None:
    _C._from_dlpack = function


def is_plain_data(tensor: Any) -> bool:
    """Not of a subclass that carries out ops itself, such as a fake or a distributed tensor."""
    return not _C._dispatch_keys(tensor).has(_C.DispatchKey.Python)


def common_dtype(operands: list[Any]) -> Any:
    """PyTorch's function for any number of operands imports SymPy."""
    dtypes = {x.dtype for x in operands if isinstance(x, torch.Tensor)}
    numbers = {type(x) for x in operands if not isinstance(x, torch.Tensor)}
    if len(dtypes) == 1:
        (dtype,) = dtypes
        if float in numbers and not (dtype.is_floating_point or dtype.is_complex):
            return torch.get_default_dtype()
        return torch.int64 if int in numbers and dtype == torch.bool else dtype
    if len(dtypes) == len(operands) == 2:
        return torch.result_type(*operands)
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    return elementwise_dtypes(*operands, type_promotion_kind=kind)[1]


def _library(namespace: str) -> Any:
    if namespace not in _libraries:
        _libraries[namespace] = torch.library.Library(namespace, "IMPL")
    return _libraries[namespace]


def define(schema: str) -> Any:
    """An op of our own."""
    if "anygpu" not in _libraries:
        _libraries["anygpu"] = torch.library.Library("anygpu", "DEF")
    return getattr(torch.ops.anygpu, _libraries["anygpu"].define(schema)).default


def in_other_ops(op: Any, *arguments: Any) -> Any:
    """PyTorch's own kernel of a composite op, and not its decomposition in Python."""
    return op._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *arguments)


def address_of(bound: Any) -> int:
    """The first field of a pybind11 object is the address of the C++ one."""
    return ctypes.c_size_t.from_address(id(bound) + object.__basicsize__).value


@functools.cache
def key_number(key: str) -> int:
    return int(getattr(_C.DispatchKey, key))


def operator(op: Any, key: str = KEY) -> _core.Operator:
    return _core.Operator(address_of(op._handle), key_number(key))


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """The script's modes, such as that of fake tensors, do not see the ops in this context."""
    with _C.DisableTorchFunction(), _C._DisableTorchDispatch(), _C._DisableFuncTorch():
        yield


@contextlib.contextmanager
def as_plain_cpu() -> Iterator[None]:
    """Nor does autocast."""
    with without_modes(), _C._DisableAutocast():
        yield


def implement(op: Any, function: Callable[..., Any], key: str = KEY, **options: Any) -> None:
    with warnings.catch_warnings(action="ignore"):  # Of kernels that we mean to replace.
        _library(op.namespace).impl(op, function, key, **options)


def implement_the_rest(function: Callable[..., Any], key: str = KEY) -> None:
    with warnings.catch_warnings(action="ignore"):
        _library("_").fallback(function, key)


def slot_is_taken() -> bool:
    return bool(_C._get_privateuse1_backend_name() != "privateuseone")


def has_own_accelerator() -> bool:
    with warnings.catch_warnings(action="ignore"):
        has_cuda = torch.backends.cuda.is_built() and torch.cuda.device_count() > 0
    return bool(has_cuda or torch.backends.mps.is_available() or torch.xpu._is_compiled())


def answer_for_the_accelerator(answers: dict[str, Callable[..., Any]]) -> None:
    """Replaces the functions that all of `torch.accelerator` is written in."""
    for name, answer in answers.items():
        if hasattr(_C, f"_accelerator_{name}"):
            setattr(_C, f"_accelerator_{name}", answer)


around_backward: Callable[[], Any] = contextlib.nullcontext
"""Makes a context for each backward pass."""


def run_backward_with(engine: Any) -> None:
    torch.autograd.Variable._execution_engine = engine


def is_in_backward() -> bool:
    return bool(_C._current_graph_task_id() != -1)


def has_tangents() -> bool:
    """Whether forward-mode autograd is on."""
    return bool(torch.autograd.forward_ad._current_level >= 0)


def has_modes() -> bool:
    """Whether a dispatch mode is on."""
    return bool(_C._len_torch_dispatch_stack())


def leads_to_the_device(keys: Any) -> bool:
    """Whether no mode, subclass or layout comes between autograd and our kernels."""
    return _leads_to_the_device(keys.raw_repr())


@functools.cache
def _leads_to_the_device(bits: int) -> bool:
    keys = _C.DispatchKeySet.from_raw_repr(bits) & _C._after_ADInplaceOrView_keyset
    return bool(keys.highestPriorityTypeId() == _C.DispatchKey.PrivateUse1)


def identity_of(value: Any) -> int:
    """The address of a generator's or a storage's C++ object."""
    return int(value._cdata)


def open_constructor(kind: type) -> Callable[..., Any]:
    """Lets us set the `__new__` of a class that is written in C, and returns the old one."""
    flags, is_immutable, slot_of_new = kind.__flags__, 1 << 8, 65
    words = (ctypes.c_ulong * (256 // ctypes.sizeof(ctypes.c_ulong))).from_address(id(kind))
    words[list(words).index(flags)] &= ~is_immutable
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
    address = get_slot(("PyType_GetSlot", ctypes.pythonapi))(kind, slot_of_new)
    new = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 4)(address)
    return lambda made, *given, **named: new(made, given, named)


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


def finished_work(result: Any) -> Any:
    """What a collective op returns, for one that is through."""
    future = torch.futures.Future()
    future.set_result(result)
    return _C._distributed_c10d._create_work_from_future(future).boxed()
