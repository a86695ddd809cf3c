"""Where the decompositions are entered."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Tensor = Any
Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)
aten = torch.ops.aten

OWN: dict[Any, Function] = {}
"""By op, or by name for all its overloads. Another package's op has its full name."""
DIFFERENTIATED: dict[Any, Function] = {}
"""Autograd sees inside these, so they need no backward op."""
WRAPPERS: dict[Any, Callable[[Function, dict[Any, Function]], Function]] = {}
"""Each makes an op's kernel from the one that it has, and from all the others."""


def defines(*ops: Any) -> Callable[[_F], _F]:
    def enter(function: _F) -> _F:
        OWN.update(dict.fromkeys(ops, function))
        return function

    return enter


def differentiates(*names: str) -> Callable[[_F], _F]:
    def enter(function: _F) -> _F:
        for name in names:
            packet, _, overload = name.partition(".")
            op = getattr(getattr(aten, packet), overload or "default")
            OWN[op] = DIFFERENTIATED[op] = function
        return function

    return enter


def count_to(count: int, like: Tensor, dtype: Any = torch.int64) -> Tensor:
    return torch.arange(count, device=like.device, dtype=dtype)


def widened(x: Tensor) -> Tensor:
    """In float32, unless its type is wider."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def along(line: Tensor, dim: int, rank: int) -> Tensor:
    """A vector as a tensor that is long only in that dimension."""
    return line.reshape([line.numel() if d == dim % rank else 1 for d in range(rank)])


def reduced_loss(loss: Tensor, reduction: int) -> Tensor:
    return loss if reduction == 0 else loss.mean() if reduction == 1 else loss.sum()
