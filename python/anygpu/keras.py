"""Putting Keras on our device."""

import importlib.util
import os
import sys

__all__ = ["install_backend"]

_BACKENDS = ("auto", "jax")


def install_backend(backend: str = "auto") -> None:
    """Makes Keras run on the chosen OpenCL device. Call it before Keras is imported.

    What "auto" picks may change between releases. Child processes inherit the choice.
    """
    if backend not in _BACKENDS:
        raise ValueError(f"there is no backend {backend!r}: choose from {', '.join(_BACKENDS)}")
    loaded = sys.modules.get("keras")
    if loaded is not None and loaded.backend.backend() != "jax":
        raise RuntimeError(
            f"Keras is already loaded with the backend {loaded.backend.backend()!r}. Call "
            "install_backend() before Keras or TensorFlow is imported; in a notebook, restart "
            "the kernel first."
        )
    if importlib.util.find_spec("jax") is None:
        raise RuntimeError("JAX is not installed: run `pip install 'anygpu[keras]'`")
    os.environ["KERAS_BACKEND"] = "jax"
    os.environ["_ANYGPU_KERAS"] = "1"
    importlib.import_module("anygpu._keras_gpu")
