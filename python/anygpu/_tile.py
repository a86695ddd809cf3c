"""Ops in the Tile language, which src/frontends/tile reads."""

import dataclasses
import numbers
import re
import struct
from collections.abc import Callable
from typing import Any

from anygpu._custom import CustomOp, result_types


class _Tile(CustomOp):
    def gradient(self, wanted: tuple[bool, ...]) -> CustomOp:
        mask = "".join("01"[one] for one in wanted)
        return dataclasses.replace(self, parameters=f"{self.parameters} d{mask}")


def _word_for(value: Any) -> str:
    if isinstance(value, numbers.Integral):
        return f"i{int(value)}"
    if isinstance(value, float):
        return f"f{struct.unpack('q', struct.pack('d', value))[0]}"
    return "_"


def tile(source: str) -> Callable[..., Any]:
    """The op that a Tile function describes, for the arrays of JAX, Keras, PyTorch or NumPy.

    It returns an array, or a tuple of them. Plain numbers among its arguments are built in, so
    they can be sizes. Mistakes in the source raise ValueError, here or at the first call.
    """
    # Line ends and spaces, as editors and web pages leave them.
    source = re.sub(r"[^\S\0-\x7f]|[\ufeff\u200b]", " ", re.sub(r"\r\n?", "\n", source))
    source = source.encode(errors="replace").decode()
    result_types(_Tile("tile", source, "?").text, [])

    def op(*arguments: Any) -> Any:
        words = list(map(_word_for, arguments))
        arrays = (x for x, word in zip(arguments, words, strict=True) if word == "_")
        results = _Tile("tile", source, " ".join(words))(*arrays)
        return results[0] if len(results) == 1 else tuple(results)

    return op
