"""Hugging Face's libraries try the devices on their lists, and then take the CPU in silence."""

import functools
import inspect
from pathlib import Path
from typing import Any

import torch

from anygpu._torch import hooks, ocl
from anygpu._torch.libraries.choice import is_ours_best, our_device


def adapt_accelerate(module: Any) -> None:
    """Only its later versions ask `torch.accelerator`. It does not ask here if `cpu` is set."""
    theirs = module.PartialState.default_device.fget
    module.PartialState.default_device = property(
        lambda state: our_device() if is_ours_best() else theirs(state)
    )


def adapt_training_arguments(module: Any) -> None:
    """They let accelerate choose, and then choose again."""
    choice = module.TrainingArguments._setup_devices
    theirs, has_bfloat16 = choice.func, module.is_torch_bf16_gpu_available

    def choose(arguments: Any) -> Any:
        device = theirs(arguments)
        accelerates = getattr(arguments.distributed_state, "device", None)
        if device.type == "cpu" and accelerates == our_device():
            arguments._n_gpu = 1
            return our_device()
        return device

    choice.func = choose
    module.is_torch_bf16_gpu_available = lambda: has_bfloat16() or is_ours_best()


def adapt_trainer(module: Any) -> None:
    """A resumed run must go on with the random numbers that it would have drawn."""
    save, load = module.Trainer._save_rng_state, module.Trainer._load_rng_state

    def file_of(trainer: Any, checkpoint: str) -> Path:
        return Path(checkpoint, f"rng_state_{hooks.NAME}_{trainer.args.process_index}.pth")

    def save_ours_too(trainer: Any, output_dir: str) -> None:
        save(trainer, output_dir)
        if trainer.args.device == our_device():
            torch.save(ocl.get_rng_state(), file_of(trainer, output_dir))

    def load_ours_too(trainer: Any, checkpoint: str | None) -> None:
        load(trainer, checkpoint)
        is_ours = trainer.args.device == our_device()
        if is_ours and checkpoint and (file := file_of(trainer, checkpoint)).exists():
            ocl.set_rng_state(torch.load(file, weights_only=True))

    module.Trainer._save_rng_state, module.Trainer._load_rng_state = save_ours_too, load_ours_too


def adapt_pipeline(module: Any) -> None:
    """No device means the first GPU, and so does an index."""
    create = module.Pipeline.__init__

    @functools.wraps(create)
    def init(*given: Any, **named: Any) -> None:
        call = inspect.signature(create).bind(*given, **named)
        device, model = call.arguments.get("device"), call.arguments["model"]
        wants_gpu = device is None or (isinstance(device, int) and device >= 0)
        if wants_gpu and getattr(model, "hf_device_map", None) is None and is_ours_best():
            call.arguments["device"] = our_device()
        create(*call.args, **call.kwargs)

    module.Pipeline.__init__ = init


def adapt_sentence_transformers(module: Any) -> None:
    theirs = module.get_device_name
    module.get_device_name = lambda: str(our_device()) if is_ours_best() else theirs()


def adapt_safetensors(module: Any) -> None:
    """It refuses our name, and takes a bare index for PyTorch's accelerator."""
    theirs = module.safe_open

    class Kind(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, theirs)

    def new(
        _kind: type, filename: Any, framework: str, device: Any = "cpu", *given: Any, **named: Any
    ) -> Any:
        if str(device).partition(":")[0] == hooks.NAME:
            device = torch.device(device).index or 0
        return theirs(filename, framework, device, *given, **named)

    module.safe_open = Kind("safe_open", (), {"__new__": new, "__doc__": theirs.__doc__})


def adapt_hub_kernels(module: Any) -> None:
    """It has no kernels for our device, and then leaves a model as it is."""
    validate = module._validate_device_type
    module._validate_device_type = lambda kind: None if kind == hooks.NAME else validate(kind)
