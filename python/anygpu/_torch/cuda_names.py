"""Turns the name "cuda" into ours, and tells who may take our device for CUDA's."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from anygpu._torch import hooks

_true_type = torch.device.type.__get__
NAMES_OF_DEVICES = (str, torch.device)
told_the_truth = {"torch", "anygpu"}
"""The packages that see our device under its own name. `libraries` adds to them."""
# Where `torch.compile` reads an attribute or folds a call for the code that it traces, `tx`.
_FOR_TRACED_CODE = {
    ("torch._dynamo.variables.constant", "const_getattr"),
    ("torch._dynamo.variables.tensor", "method_attr_is_cuda"),
    ("torch._dynamo.variables.torch", "call_function"),
}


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
    module = frame.f_globals.get("__name__")
    if (module, frame.f_code.co_name) in _FOR_TRACED_CODE:
        module = frame.f_locals["tx"].f_globals.get("__name__")
    return str(module).partition(".")[0] not in told_the_truth


def for_scripts(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def either(*given: Any, **named: Any) -> Any:
        return (ours if is_script(sys._getframe(1)) else theirs)(*given, **named)

    return either
