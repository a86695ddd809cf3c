"""Calls that reach the tape with no Python: src/python/torch_short_cut.cpp has that way.

Where PyTorch lacks one of these functions, or lays its values out otherwise, every call goes
through its Python kernel."""

import ctypes
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import hooks

_KEY = "NS_11DispatchKeyE"
_STRING = "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
# The other functions are of the stable C interface.
_SYMBOLS = {
    "dispatcher": "_ZN3c1010Dispatcher13realSingletonEv",
    "kernel_for": "_ZNK3c104impl13OperatorEntry20kernelForDispatchKeyE" + _KEY,
    "update_table": "_ZN3c104impl13OperatorEntry14updateFallbackERKNS_10DispatcherE" + _KEY,
    "from_dlpack": "_ZN2at10fromDLPackEP15DLManagedTensorSt8functionIFvPvEE",
    "is_conj": "_ZN2at6native7is_conjERKNS_6TensorE",
    "is_neg": "_ZN2at6native6is_negERKNS_6TensorE",
    "promote": "_ZN2at6native24update_result_type_stateERKNS_6TensorERKNS0_15ResultTypeStateE",
    "default_dtype": "_ZN3c1031get_default_dtype_as_scalartypeEv",
    "context": "_ZN2at13globalContextEv",
    "backend_named": "_ZN2at11str2backendE" + _STRING,
    "op_named": "_ZN2at6str2opE" + _STRING,
    "precision": "_ZNK2at7Context16float32PrecisionENS_14Float32BackendENS_9Float32OpE",
    "allows_fp16_sums": "_ZNK2at7Context27allowFP16AccumulationCuBLASEv",
}


def _passes_the_test() -> bool:
    """Calls an op of our own with one value of each kind."""
    op = hooks.define(
        "test(Tensor x, int? none, float a, int b, bool c, int[] d, str e, Device f) -> ()"
    )
    for key in ("CPU", hooks.KEY):
        hooks.implement(op, lambda *_: None, key)

    def call() -> None:
        x = torch.empty(1, device="cpu")
        storage, data = hooks.identity_of(x.untyped_storage()), x.data_ptr()
        hooks.on_the_cpu_key(op)(
            x, None, 0.5, storage, True, [data, 7], "word", torch.device("cpu", 1)
        )

    return hooks.operator(op, "CPU").passes_test(op.name(), hooks.key_number(hooks.KEY), call)


def _is_possible() -> bool:
    try:
        library = ctypes.CDLL(torch._C.__file__)
        _core.find_torch_functions(
            lambda name: (
                ctypes.cast(
                    library[_SYMBOLS.get(name, f"aoti_torch_{name}")], ctypes.c_void_p
                ).value
            )
        )
    except (AttributeError, OSError):
        return False
    return _passes_the_test()


def register(kernels: dict[Any, _core.Op], views: list[Any]) -> None:
    """The ops have their Python kernels by now. Views get the very kernels of the CPU."""
    with hooks.without_modes():
        if not _is_possible():
            return
    for op, ours in kernels.items():
        hooks.operator(op).take_short_cut(ours, len(hooks.schema(op).arguments))
    hooks.operator(torch.ops.aten._local_scalar_dense.default).read_items()
    for op in views:
        hooks.operator(op).use_kernel_of(hooks.key_number("CPU"))
