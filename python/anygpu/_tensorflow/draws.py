"""Stateless random numbers that are the CPU's.

XLA and the CPU draw the same bits from Philox, and make other numbers of them. So we take the bits
from XLA, and make the numbers as the CPU does.
"""

import math

from anygpu._tensorflow import checks, hooks
from anygpu._tensorflow.checks import Call
from anygpu._tensorflow.writer import Tensor

_T = hooks.types
_PHILOX, _AUTOMATIC = 1, 3
_SCRAMBLER = 0x02461E293EC8F720
_FLOATS = {
    _T.DT_HALF: (_T.DT_UINT16, 10, 15),
    _T.DT_BFLOAT16: (_T.DT_UINT16, 7, 127),
    _T.DT_FLOAT: (_T.DT_UINT32, 23, 127),
    _T.DT_DOUBLE: (_T.DT_UINT64, 52, 1023),
}
"""The whole type of the same width, the bits of the fraction, and the exponent of 1."""


def _words(call: Call, shape: Tensor, dtype: int) -> Tensor:
    _, key, counter, algorithm = call.inputs[:4]
    call.expect(algorithm.rank.equals(0))
    call.expect(algorithm.equals(_PHILOX) | algorithm.equals(_AUTOMATIC))
    return shape.op("StatelessRandomUniformFullIntV2", key, counter, _PHILOX, dtype=dtype)


def _unit_interval(call: Call, shape: Tensor, dtype: int) -> Tensor:
    """The low bits of a word are the fraction of a number from 1 to 2."""
    whole, bits, one = _FLOATS[dtype]
    words = _words(call, shape, _T.DT_UINT64 if dtype == _T.DT_DOUBLE else _T.DT_UINT32)
    if dtype == _T.DT_DOUBLE:  # The first half that is drawn is the high one.
        words = words.op("LeftShift", 32).op("BitwiseOr", words.op("RightShift", 32))
    number = words.op("BitwiseAnd", (1 << bits) - 1).op("BitwiseOr", one << bits)
    return number.to(whole).op("Bitcast", type=dtype) - 1


def key_and_counter(call: Call) -> list[Tensor]:
    """The seed is scrambled by one draw with a fixed key. XLA would take only 32 bits of each
    half."""
    seed, wide = call.inputs[0], _T.DT_UINT64
    call.expect_alike(seed, call.writer.tensor([0, 0], seed.dtype))
    mixed = call.writer.op(
        "StatelessRandomUniformFullIntV2", [2], [_SCRAMBLER], seed.to(wide), _PHILOX, dtype=wide
    )
    return [mixed.op("Slice", [0], [1]), mixed * [0, 1]]


def bits(call: Call) -> list[Tensor]:
    return [_words(call, call.inputs[0], call.attribute("dtype").type)]


def uniform(call: Call) -> list[Tensor]:
    return [_unit_interval(call, call.inputs[0], call.attribute("dtype").type)]


def uniform_integers(call: Call) -> list[Tensor]:
    shape, *_, low, high = call.inputs
    checks.ordered_bounds(call)
    call.expect(low.rank.equals(0) & high.rank.equals(0))
    unsigned = _T.DT_UINT32 if hooks.as_dtype(low.dtype).size == 4 else _T.DT_UINT64
    return [low + (_words(call, shape, unsigned) % (high - low).to(unsigned)).to(low.dtype)]


def normal(call: Call) -> list[Tensor]:
    """Box and Muller's: each two uniform numbers give two normal ones."""
    shape, dtype = call.inputs[0].to(_T.DT_INT32), call.attribute("dtype").type
    count = shape.op("Prod", [0], keep_dims=True)
    even = count + count % 2
    pairs = _unit_interval(call, even, _T.DT_DOUBLE if dtype == _T.DT_DOUBLE else _T.DT_FLOAT)
    first, second = call.writer.results(
        call.writer.node("Unpack", pairs.op("Reshape", [-1, 2]), num=2, axis=1)
    )
    radius = (first.op("Maximum", 1e-7).op("Log") * -2).op("Sqrt")
    angle = second * (2 * math.pi)
    both = call.writer.op("Pack", [angle.op("Sin") * radius, angle.op("Cos") * radius], axis=1)
    return [both.op("Reshape", even).op("Slice", [0], count).op("Reshape", shape).to(dtype)]
