"""InferenceSession."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anygpu import _core
from anygpu._devices import open_device
from anygpu._onnxruntime import NAME
from anygpu.onnx._values import IOBinding, OrtValue, type_name, upload


@dataclass(frozen=True)
class NodeArg:
    """An input or output. In `shape`, an open size is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says of it."""

    producer_name: str = ""
    domain: str = ""
    version: int = 0
    description: str = ""
    graph_name: str = ""
    graph_description: str = ""
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def _node_arg(name: bytes, code: int, dims: list[tuple[int, bytes]]) -> NodeArg:
    shape = [size if size >= 0 else label.decode(errors="replace") or None for size, label in dims]
    return NodeArg(name.decode(errors="replace"), type_name(code), shape)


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
        **other_options: Any,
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

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {NAME: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """The session stays on the device."""

    def get_overridable_initializers(self) -> list[NodeArg]:
        return []

    def get_modelmeta(self) -> ModelMetadata:
        facts: dict[str, Any] = {"custom_metadata_map": {}}
        for pair in self._model.facts.items():
            name, fact = (one.decode(errors="replace") for one in pair)
            if name.startswith("metadata."):
                facts["custom_metadata_map"][name.removeprefix("metadata.")] = fact
            else:
                facts[name] = int(fact) if name == "version" else fact
        return ModelMetadata(**facts)

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if not iobinding.outputs:
            raise ValueError("no output is bound")
        results = self.run_with_ort_values(list(iobinding.outputs), iobinding.inputs)
        iobinding.outputs = dict(zip(iobinding.outputs, results, strict=True))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Gives the named outputs, or all, as NumPy arrays."""
        return [value.numpy() for value in self.run_with_ort_values(output_names, input_feed)]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[OrtValue]:
        """The same, but the outputs stay on the device."""
        input_feed = input_dict_ort_values
        inputs, outputs = ([one.name for one in ports] for ports in (self._inputs, self._outputs))
        if set(input_feed) != set(inputs):
            raise ValueError(f"the model's inputs are {inputs}, not {list(input_feed)}")
        if unknown := [name for name in output_names or () if name not in outputs]:
            raise ValueError(f"the model's outputs are {outputs}, not {unknown}")
        typed = zip(inputs, self._input_types, strict=True)
        # The uploads have no name here, or an error's traceback would keep them on the device.
        results = self._model.run([upload(name, input_feed[name], code) for name, code in typed])
        return [OrtValue(results[outputs.index(name)]) for name in output_names or outputs]
