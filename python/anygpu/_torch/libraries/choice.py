"""When a library that chooses a device by itself should take ours."""

from typing import Any

import torch

from anygpu._torch import hooks, ocl


def our_device() -> Any:
    return torch.device(hooks.NAME, 0)


def is_ours_best() -> bool:
    return not hooks.has_own_accelerator() and ocl.is_available()
