"""Ops whose CPU kernel has another formula than XLA's, which shows at zeros, NaN or extremes. Each
is written here as the CPU has it."""

from anygpu._tensorflow import hooks
from anygpu._tensorflow.checks import Call
from anygpu._tensorflow.writer import Tensor

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def shift(call: Call) -> list[Tensor]:
    """The distance is clamped."""
    x, distance = call.inputs
    most = 8 * hooks.as_dtype(x.dtype).size - 1
    return call.again(x, distance.op("Maximum", 0).op("Minimum", most))


def extreme(call: Call) -> list[Tensor] | None:
    """The search starts from the last finite number, and a NaN never wins."""
    x, *others = call.inputs
    if not hooks.as_dtype(x.dtype).is_floating:
        return None
    last = float(hooks.as_dtype(x.dtype).max)
    start, wins = (last, x < last) if call.node.op == "ArgMin" else (-last, x > -last)
    return call.again(wins.op("SelectV2", x, start), *others)


def in_float32(call: Call) -> list[Tensor]:
    """XLA would round a sum near 1 to 16 bits before it takes the logarithm."""
    (x,) = call.inputs
    wide = x.to(hooks.types.DT_FLOAT) if hooks.as_dtype(x.dtype).size == 2 else x
    return [wide.op(call.node.op).to(x.dtype)]


def gradient_of_a_power(call: Call) -> list[Tensor]:
    """No gradient in is no gradient out, even at a pole."""
    call.expect_alike(*call.inputs)
    return [call.inputs[1].equals(0).op("SelectV2", 0, *call.again())]


def relu_gradient(call: Call) -> list[Tensor]:
    """It is a product, which keeps a NaN."""
    back, x = call.inputs
    call.expect_alike(back, x)
    is_open = (x > 0) & (x < 6) if call.node.op == "Relu6Grad" else x > 0
    return [back * is_open.to(back.dtype)]


def elu_gradient(call: Call) -> list[Tensor]:
    """Zero counts as positive."""
    back, y = call.inputs
    call.expect_alike(back, y)
    if call.node.op == "EluGrad":
        return [back * (y < 0).op("SelectV2", y + 1, 1)]
    return [back * (y >= 0).op("SelectV2", _SELU_SCALE, y + _SELU_SCALE * _SELU_ALPHA)]
