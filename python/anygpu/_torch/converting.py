"""Lets `model.half()` and its like free the old weights as it goes.

The recorded conversions would otherwise run as one program, which holds all of both kinds.
"""

import functools
from typing import Any

import torch

from anygpu import _core
from anygpu._torch.tensors import is_ours

_MOST_HELD_TWICE = 64 * 2**20


def install() -> None:
    theirs = torch.nn.Module._apply
    replaced = 0

    @functools.wraps(theirs)
    def apply(module: Any, *arguments: Any, **options: Any) -> Any:
        nonlocal replaced
        weights = module._parameters
        old = {n: (w.dtype, w.nbytes) for n, w in weights.items() if _is_dense_and_ours(w)}
        result = theirs(module, *arguments, **options)
        replaced += sum(size for name, (dtype, size) in old.items() if weights[name].dtype != dtype)
        if replaced and replaced >= min(_MOST_HELD_TWICE, _core.memory()["total"] // 32):
            replaced = 0
            _core.flush()
        return result

    torch.nn.Module._apply = apply


def _is_dense_and_ours(weight: Any) -> bool:
    return weight is not None and is_ours(weight) and weight.layout == torch.strided
