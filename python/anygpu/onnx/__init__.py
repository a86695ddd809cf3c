"""Runs ONNX, Darknet and StableHLO models, with ONNX Runtime's calls. It needs only NumPy."""

import importlib
from typing import Any

from anygpu._onnxruntime import provider_path, register
from anygpu.onnx._session import InferenceSession, NodeArg
from anygpu.onnx._values import OrtValue

__all__ = ["InferenceSession", "NodeArg", "OrtValue", "provider_path", "register"]


def __getattr__(name: str) -> Any:
    if name != "backend":  # Which needs the package onnx.
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.backend")
