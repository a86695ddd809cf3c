"""Tensors on the device, and the bindings that keep them there between runs."""

import importlib
from typing import Any

import numpy as np

from anygpu import _core
from anygpu._devices import open_device

# By ONNX's numbers. NumPy has those before 16, and ml_dtypes the rest.
DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 16: "bfloat16",
    17: "float8_e4m3fn", 18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz",
    21: "uint4", 22: "int4", 23: "float4_e2m1fn", 24: "float8_e8m0fnu", 25: "uint2", 26: "int2",
}  # fmt: skip
_CODES = {name: code for code, name in DTYPES.items()}
_SPELLINGS = {1: "float", 11: "double", 23: "float4e2m1", 24: "float8e8m0"}


def _dtype(code: int) -> Any:
    return (
        getattr(importlib.import_module("ml_dtypes"), DTYPES[code]) if code >= 16 else DTYPES[code]
    )


def type_name(code: int) -> str:
    return f"tensor({_SPELLINGS.get(code, DTYPES[code].replace('_', ''))})"


def upload(name: str, value: Any, code: int) -> _core.Tensor:
    """An array keeps its type, and plain numbers and lists take the input's."""
    if isinstance(value, OrtValue):
        return value._tensor
    if hasattr(value, "is_tensor"):  # ONNX Runtime's own value.
        value = value.numpy()
    array = np.asarray(value, None if hasattr(value, "dtype") else _dtype(code), order="C")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    if array.dtype.name not in _CODES:
        raise ValueError(f"the input {name!r} must be {DTYPES[code]}, not {array.dtype}")
    return _core.upload_tensor(_CODES[array.dtype.name], array.shape, array.ravel().view(np.uint8))


class OrtValue:
    """A tensor on the device. It never changes."""

    def __init__(self, tensor: _core.Tensor) -> None:
        self._tensor = tensor

    @staticmethod
    def ortvalue_from_numpy(array: Any, device_type: str = "ocl", device_id: int = 0) -> "OrtValue":
        open_device()
        return OrtValue(upload("array", array, _CODES["float32"]))

    def numpy(self) -> Any:
        array = np.empty(self.shape(), _dtype(self._tensor.type))
        self._tensor.read_into(array.ravel().view(np.uint8))
        return array

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return type_name(self._tensor.type)

    def device_name(self) -> str:
        return "ocl"


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. Outputs stay on the device until read."""

    def __init__(self) -> None:
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, OrtValue | None] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self.inputs[name] = ortvalue

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        self.outputs[name] = None

    def get_outputs(self) -> list[OrtValue]:
        found = [value for value in self.outputs.values() if value is not None]
        if len(found) < len(self.outputs):
            raise RuntimeError("the binding has not run yet")
        return found

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for: the device works in order, and reading a value waits."""

    synchronize_outputs = synchronize_inputs
