"""Putting Keras on our device."""

import importlib.util
import os
import sys

__all__ = ["install_backend"]

_BACKENDS = ("auto", "jax", "torch", "tensorflow")


def install_backend(backend: str = "auto") -> None:
    """Makes Keras run on the chosen OpenCL device. Call it before Keras is imported.

    What "auto" picks may change between releases. Child processes inherit the choice.
    """
    if backend not in _BACKENDS:
        raise ValueError(f"there is no backend {backend!r}: choose from {', '.join(_BACKENDS)}")
    wanted = _BACKENDS[1:] if backend == "auto" else (backend,)
    backend = next(filter(importlib.util.find_spec, wanted), "")
    if not backend:
        extra = "keras" if wanted[0] == "jax" else wanted[0]
        raise RuntimeError(f"{wanted[0]} is not installed: run `pip install 'anygpu[{extra}]'`")
    loaded = sys.modules.get("keras")
    is_ready = backend != "torch" or os.environ.get("KERAS_TORCH_DEVICE") == "ocl"
    if loaded is not None and (loaded.backend.backend() != backend or not is_ready):
        raise RuntimeError(
            f"Keras is already loaded with the backend {loaded.backend.backend()!r}. Call "
            "install_backend() before Keras or TensorFlow is imported; in a notebook, restart "
            "the kernel first."
        )
    os.environ["KERAS_BACKEND"] = backend
    if backend == "torch":
        os.environ |= {"KERAS_TORCH_DEVICE": "ocl", "_ANYGPU_TORCH": "1"}
    os.environ["_ANYGPU_KERAS"] = "1"
    importlib.import_module("anygpu._keras.gpu_alias")
