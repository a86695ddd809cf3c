"""Users' functions that a program on the device calls. The core knows them by number."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# Never removed: a framework does not say when the last program that calls one is gone.
_functions: dict[int, tuple[Callable[..., Any], Sequence[Any], Sequence[Any]]] = {}
_numbers = itertools.count()


def register(function: Callable[..., Any], takes: Sequence[Any], gives: Sequence[Any]) -> int:
    """`takes` and `gives` have a `shape` and a `dtype` for each array."""
    number = next(_numbers)
    _functions[number] = (function, takes, gives)
    return number


def call(number: int, operands: list[bytes]) -> list[bytes]:
    """Gives one more result, an empty one, so that there is one even for a function of effects."""
    function, takes, gives = _functions[number]
    arrays = (np.frombuffer(data, like.dtype) for data, like in zip(operands, takes, strict=True))
    results = function(*(a.reshape(like.shape) for a, like in zip(arrays, takes, strict=True)))
    for result, like in zip(results, gives, strict=True):
        if (result.dtype, result.shape) != (like.dtype, like.shape):
            raise RuntimeError(
                f"the callback gave {result.dtype}{list(result.shape)}, "
                f"and was to give {like.dtype}{list(like.shape)}"
            )
    return [*(result.tobytes() for result in results), b""]
