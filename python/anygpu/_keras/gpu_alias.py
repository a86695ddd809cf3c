"""Makes Keras's name "gpu" mean our devices. anygpu.pth imports this in child processes."""

import sys
from typing import Any

from anygpu._imports import when_imported


def _ours(name: Any) -> Any:
    """Turns gpu:0 into ocl:0, unless JAX has kept its own device."""
    if not isinstance(name, str) or name.lower().partition(":")[0] != "gpu":
        return name
    is_in_use = sys.modules["jax"].default_backend() == "ocl"
    return "ocl" + name[len("gpu") :] if is_in_use else name


def _adapt(module: Any) -> None:
    def translating(original: Any) -> Any:
        return lambda name=None: original(_ours(name))

    for function in ("_to_backend_device", "list_devices", "get_device_count"):
        if hasattr(module, function):
            setattr(module, function, translating(getattr(module, function)))


def _adapt_torch(module: Any) -> None:
    parse = getattr(module, "_parse_device_input", None)
    if parse and getattr(module, "DEFAULT_DEVICE", None) == "ocl":

        def ours(name: Any) -> Any:
            parsed = parse(name)
            return parsed.replace("cuda", "ocl") if isinstance(parsed, str) else parsed

        module._parse_device_input = ours


when_imported("keras.src.backend.jax.distribution_lib", _adapt)
when_imported("keras.src.backend.torch.core", _adapt_torch)
