"""`anygpu bench onnx`. It checks against ONNX Runtime, where that is installed."""

import argparse
import importlib
import importlib.util
from typing import Any

import numpy as np

from anygpu._bench import Subject
from anygpu._bench.agreement import Agreement, distance
from anygpu._devices import open_device
from anygpu.onnx import InferenceSession, NodeArg


def _input_for(port: NodeArg, options: argparse.Namespace) -> Any:
    """Floats are drawn. Whole numbers are 1, which is a valid token, mask and segment."""
    sizes = dict(options.size)
    shape = []
    for dim, size in enumerate(port.shape):
        if not isinstance(size, int) and size not in sizes and dim > 0:
            name = size or f"{port.name}.{dim}"
            if name not in sizes:
                raise RuntimeError(
                    f"a size of the input {port.name!r} is open: add --size {name}=N"
                )
            size = name
        shape.append(size if isinstance(size, int) else sizes.get(size, options.batch_size))
    kind = port.type.removeprefix("tensor(").removesuffix(")").replace("double", "float64")
    if kind.startswith("float"):
        return (
            np.random.default_rng(0)
            .standard_normal(shape)
            .astype("float32" if kind == "float" else kind)
        )
    return np.ones(shape, kind)


def subject(options: argparse.Namespace) -> Subject:
    if options.train:
        raise RuntimeError("an ONNX model cannot be trained")
    session = InferenceSession(options.model)
    feed = {port.name: _input_for(port, options) for port in session.get_inputs()}
    first = next(iter(feed.values()), np.empty(()))
    if first.ndim and len(first) != options.batch_size:
        options.batch_size = len(first)  # The model has fixed it.

    def check() -> dict[str, Agreement]:
        if not options.model.lower().endswith(".onnx") or not importlib.util.find_spec(
            "onnxruntime"
        ):
            return {}
        peer = importlib.import_module("onnxruntime").InferenceSession(
            options.model, providers=["CPUExecutionProvider"]
        )
        ours = InferenceSession(options.model).run(None, feed)
        return {"outputs": Agreement(distance(ours, peer.run(None, feed)))}

    return Subject(open_device(), lambda: session.run(None, feed), check)
