"""InferenceSession."""

import importlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anygpu import _core
from anygpu._devices import open_device
from anygpu._onnxruntime import NAME

# By ONNX's numbers. NumPy has those before 16, and ml_dtypes the rest.
_DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 16: "bfloat16",
    17: "float8_e4m3fn", 18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz",
    21: "uint4", 22: "int4", 23: "float4_e2m1fn", 24: "float8_e8m0fnu", 25: "uint2", 26: "int2",
}  # fmt: skip
_CODES = {name: code for code, name in _DTYPES.items()}
_SPELLINGS = {1: "float", 11: "double", 23: "float4e2m1", 24: "float8e8m0"}


@dataclass(frozen=True)
class NodeArg:
    """An input or output. In `shape`, an open size is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


def _dtype(code: int) -> Any:
    return (
        getattr(importlib.import_module("ml_dtypes"), _DTYPES[code])
        if code >= 16
        else _DTYPES[code]
    )


def _node_arg(name: bytes, code: int, dims: list[tuple[int, bytes]]) -> NodeArg:
    kind = _SPELLINGS.get(code, _DTYPES[code].replace("_", ""))
    shape = [size if size >= 0 else label.decode(errors="replace") or None for size, label in dims]
    return NodeArg(name.decode(errors="replace"), f"tensor({kind})", shape)


def _upload(name: str, value: Any, code: int) -> _core.Tensor:
    """An array keeps its type, and plain numbers and lists take the input's."""
    array = np.asarray(value, None if hasattr(value, "dtype") else _dtype(code), order="C")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    if array.dtype.name not in _CODES:
        raise ValueError(f"the input {name!r} must be {_DTYPES[code]}, not {array.dtype}")
    return _core.upload_tensor(_CODES[array.dtype.name], array.shape, array.ravel().view(np.uint8))


def _download(tensor: _core.Tensor) -> Any:
    array = np.empty(tensor.shape, _dtype(tensor.type))
    tensor.read_into(array.ravel().view(np.uint8))
    return array


def _encoded(path: str | os.PathLike[str]) -> bytes:
    name = os.fsencode(path)
    if b"\0" in name:
        raise ValueError(f"there is no file {os.fspath(path)!r}")
    return name


class InferenceSession:
    """A model on the chosen device. ONNX Runtime's options and providers are taken and ignored.

    `weights` is the path of a Darknet network's weights, if their name is not that of the .cfg.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        *,
        weights: str | os.PathLike[str] | None = None,
    ) -> None:
        open_device()
        if isinstance(path_or_bytes, bytes):
            self._model = _core.load_model(np.frombuffer(path_or_bytes, np.uint8))
        else:
            self._model = _core.load_model_file(_encoded(path_or_bytes), _encoded(weights or ""))
        self._inputs = [_node_arg(*port) for port in self._model.inputs]
        self._input_types = [code for _, code, _ in self._model.inputs]
        self._outputs = [_node_arg(*port) for port in self._model.outputs]

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_providers(self) -> list[str]:
        return [NAME]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Gives the named outputs, or all, as NumPy arrays."""
        inputs, outputs = ([one.name for one in ports] for ports in (self._inputs, self._outputs))
        if set(input_feed) != set(inputs):
            raise ValueError(f"the model's inputs are {inputs}, not {list(input_feed)}")
        if unknown := [name for name in output_names or () if name not in outputs]:
            raise ValueError(f"the model's outputs are {outputs}, not {unknown}")
        typed = zip(inputs, self._input_types, strict=True)
        # The uploads have no name here, or an error's traceback would keep them on the device.
        results = self._model.run([_upload(name, input_feed[name], code) for name, code in typed])
        return [_download(results[outputs.index(name)]) for name in output_names or outputs]
