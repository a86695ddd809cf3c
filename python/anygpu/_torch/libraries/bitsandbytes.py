"""bitsandbytes lets a device register its kernels, and has most of them in plain PyTorch."""

from typing import Any

import torch

from anygpu._torch import hooks


def adapt(module: Any) -> None:
    module.supported_torch_devices.add(hooks.NAME)
    # This one is plain PyTorch too, but it is registered for the CPU alone.
    update = module.cpu_ops._optimizer_update_8bit_blockwise_cpu
    torch.library.register_kernel(
        "bitsandbytes::optimizer_update_8bit_blockwise", hooks.NAME, update
    )
