"""Turns the name "cuda" into ours, and tells who may take our device for CUDA's."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from anygpu._torch import hooks

_true_type = torch.device.type.__get__


def renamed(value: Any) -> Any:
    if isinstance(value, torch.device) and _true_type(value) == "cuda":
        return torch.device(hooks.NAME, value.index)
    if isinstance(value, str) and value.partition(":")[0] == "cuda":
        return hooks.NAME + value.removeprefix("cuda")
    return value


def renaming(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*given: Any, **named: Any) -> Any:
        return function(*map(renamed, given), **{n: renamed(v) for n, v in named.items()})

    return call


def is_script(frame: types.FrameType) -> bool:
    """Scripts and libraries see CUDA. PyTorch's own code and ours must see what is there."""
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in ("torch", "anygpu")
