"""Users' functions that a program on the device calls. The core knows them by number."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_functions: "weakref.WeakValueDictionary[int, HostFunction]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


class HostFunction:
    """The core can call it for as long as it lives, so the program that calls it must keep it."""

    def __init__(
        self, function: Callable[..., Any], takes: Sequence[Any], gives: Sequence[Any]
    ) -> None:
        """`takes` and `gives` have a `shape` and a `dtype` for each array."""
        self._function, self._takes, self._gives = function, takes, gives
        self.number = next(_numbers)
        _functions[self.number] = self

    def __call__(self, operands: list[bytes]) -> list[bytes]:
        """Gives one more result, an empty one, so that even a function of effects has one."""
        arrays = (
            np.frombuffer(data, like.dtype).reshape(like.shape)
            for data, like in zip(operands, self._takes, strict=True)
        )
        results = self._function(*arrays)
        for result, like in zip(results, self._gives, strict=True):
            if (result.dtype, result.shape) != (like.dtype, like.shape):
                raise RuntimeError(
                    f"the callback gave {result.dtype}{list(result.shape)}, "
                    f"and was to give {like.dtype}{list(like.shape)}"
                )
        return [*(result.tobytes() for result in results), b""]


def call(number: int, operands: list[bytes]) -> list[bytes]:
    return _functions[number](operands)
