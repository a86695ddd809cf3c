"""Which device a process takes. It has one, and calls it `ocl:0` whatever its number."""

import os
from typing import Any

import torch

from anygpu import _core

_number: int | None = None


def device_count() -> int:
    """The devices that this process may choose one from."""
    try:
        return _core.device_count()
    except RuntimeError:
        return 0


def is_available() -> bool:
    return device_count() > 0


def set_device(device: Any) -> None:
    global _number
    number = device if isinstance(device, int) else torch.device(device).index
    if number is None or number == _number or (number == 0 and _number is not None):
        return
    if not 0 <= number < _core.device_count():
        raise RuntimeError(f"there is no device ocl:{number}: see `anygpu devices`")
    if _number is not None:
        raise RuntimeError(
            f"this process uses ocl:{_number}, and can use only one device: call "
            f"torch.ocl.set_device({number}) first, or start a process for each with torchrun"
        )
    _number = number


def settle() -> int:
    """The number of the device, which from now on cannot change."""
    global _number
    if _number is None:
        _number = int(os.environ.get("LOCAL_RANK", "0")) % _core.device_count()
    return _number
