"""PyTorch's device `ocl`. docs/architecture.md says how the modules fit together."""

import os

verdict = "it has not loaded our plug-in: is TORCH_DEVICE_BACKEND_AUTOLOAD set?"
"""What `anygpu doctor` says."""


def _register() -> str:
    choice = os.environ.get("ANYGPU_DEVICE", "").strip().lower()
    as_cuda = bool(os.environ.get("_ANYGPU_CUDA_AS_OCL"))
    is_wanted = choice or as_cuda or os.environ.get("_ANYGPU_TORCH")
    if choice == "none":
        return "it keeps its own devices, since ANYGPU_DEVICE is none"
    from anygpu._torch import hooks

    # PyTorch has room for one accelerator, and ours would push out the one that it has.
    if hooks.slot_is_taken():
        return "another package has taken its one place for a new device"
    if not is_wanted and hooks.has_own_accelerator():
        return "it keeps its own accelerator, unless ANYGPU_DEVICE is set or `anygpu run` starts it"
    from anygpu._torch import (
        accelerator,
        converting,
        distributed,
        generators,
        libraries,
        native,
        ocl,
        profiler,
        storages,
    )

    native.register_device(ocl)
    generators.install()
    storages.install()
    converting.install()
    distributed.install()
    accelerator.install()
    profiler.install(as_cuda)
    libraries.install(as_cuda)
    if as_cuda:
        from anygpu._torch import cuda_alias

        cuda_alias.install()
    return "it has the device ocl"


def load() -> None:
    """PyTorch calls this as it is imported. It must not raise, and touches no driver."""
    global verdict
    import torch

    from anygpu._devices import say

    try:
        verdict = verdict if hasattr(torch, "ocl") else _register()
    except (AttributeError, ImportError) as error:
        verdict = (
            f"torch {torch.__version__} gets no device 'ocl', since it lacks a hook that we need "
            f"({error}). We know torch 2.11 to 2.16; a later anygpu may know this one."
        )
        say(verdict)
