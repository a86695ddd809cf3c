"""The libraries that know only the devices on their own list, and how each is told of ours."""

import functools
import os
from collections.abc import Callable
from typing import Any

from anygpu._devices import say
from anygpu._imports import when_imported
from anygpu._torch import cuda_names
from anygpu._torch.libraries import bitsandbytes, data_parallel, hugging_face, lightning, torchao


def _if_known(adapt: Callable[[Any], None], module: Any) -> None:
    """A version that we do not know must still import."""
    try:
        adapt(module)
    except (AttributeError, TypeError) as error:
        say(f"{module.__name__} is of a version that we cannot tell of 'ocl' ({error})")


def install(as_cuda: bool) -> None:
    if as_cuda:  # transformers would download code for CUDA, and bitsandbytes would call its own.
        os.environ.setdefault("USE_HUB_KERNELS", "NO")
        cuda_names.told_the_truth.add("bitsandbytes")
    adapters: dict[str, Callable[[Any], None]] = {
        "accelerate.state": hugging_face.adapt_accelerate,
        "bitsandbytes": bitsandbytes.adapt,
        "kernels._internals.layer.kernelize": hugging_face.adapt_hub_kernels,
        "lightning.fabric.connector": lightning.adapt,
        "lightning.pytorch.trainer.connectors.accelerator_connector": lightning.adapt,
        "pytorch_lightning.trainer.connectors.accelerator_connector": lightning.adapt,
        "safetensors._safetensors_rust": hugging_face.adapt_safetensors,
        "sentence_transformers.util.environment": hugging_face.adapt_sentence_transformers,
        "torch.nn.parallel.data_parallel": functools.partial(data_parallel.adapt, as_cuda=as_cuda),
        "torchao.quantization.quantize_.workflows.int4.int4_tile_packed_to_4d_tensor": (
            torchao.adapt_int4
        ),
        "transformers.pipelines.base": hugging_face.adapt_pipeline,
        "transformers.trainer": hugging_face.adapt_trainer,
        "transformers.training_args": hugging_face.adapt_training_arguments,
    }
    for name, adapt in adapters.items():
        when_imported(name, functools.partial(_if_known, adapt))
