"""Optimizers whose CPU kernel has another formula than XLA's, which shows at infinities and NaN."""

from anygpu._tensorflow.checks import Call
from anygpu._tensorflow.writer import Tensor


def _operands(call: Call, variable_count: int) -> list[Tensor]:
    """The variables' values, the scalars, and the gradient."""
    *scalars, gradient = call.inputs[variable_count:]
    values = [call.value_of(one, gradient.dtype) for one in call.inputs[:variable_count]]
    call.expect_alike(*values, gradient)
    call.expect_alike(*scalars, call.writer.tensor(0, gradient.dtype))
    return [*values, *scalars, gradient]


def _assign(call: Call, *values: Tensor) -> list[Tensor]:
    """To the first operands. An optimizer has no results."""
    for variable, value in zip(call.inputs, values, strict=False):
        call.wait_for(call.writer.node("AssignVariableOp", variable, value).name)
    return []


def _moved(average: Tensor, towards: Tensor, decay: Tensor) -> Tensor:
    return average + (towards - average) * (1 - decay)


def adamax(call: Call) -> list[Tensor]:
    weight, mean, peak, power, rate, beta1, beta2, epsilon, gradient = _operands(call, 3)
    mean, peak, size = _moved(mean, gradient, beta1), beta2 * peak, gradient.op("Abs")
    peak = (peak < size).op("SelectV2", size, peak)
    return _assign(call, weight - rate / (1 - power) * (mean / (peak + epsilon)), mean, peak)


def rmsprop(call: Call) -> list[Tensor]:
    weight, square, step, rate, decay, momentum, epsilon, gradient = _operands(call, 3)
    square = _moved(square, gradient * gradient, decay)
    step = step * momentum + gradient * rate / (square + epsilon).op("Sqrt")
    return _assign(call, weight - step, square, step)


def centered_rmsprop(call: Call) -> list[Tensor]:
    weight, mean, square, step, rate, decay, momentum, epsilon, gradient = _operands(call, 4)
    mean, square = _moved(mean, gradient, decay), _moved(square, gradient * gradient, decay)
    step = step * momentum + gradient * rate / (square - mean * mean + epsilon).op("Sqrt")
    return _assign(call, weight - step, mean, square, step)
