"""Wraps a function so that TensorFlow compiles it as one op.

jit_compile and automatic clusters reach PJRT only for devices in a private list of TensorFlow's.
Single ops reach it on any device, and a call of a function is such an op unless it is inlined.
"""

from typing import Any

from anygpu._tensorflow import hooks
from anygpu._tensorflow.analysis import Function
from anygpu._tensorflow.writer import Tensor, Writer

_INT32, _INT64 = hooks.types.DT_INT32, hooks.types.DT_INT64


def need_constant(tensor: Tensor) -> Any:
    """A node that XLA compiles only if it knows the tensor."""
    nothing = tensor.to(_INT32).op("Reshape", [-1]).op("Sum", 0) * 0
    return tensor.writer.node("ExpandDims", 0, nothing)


def _call(writer: Writer, callee: Function, inputs: list[Tensor], outputs: list[int]) -> Any:
    """Converts the inputs to the callee's types, and its results to `outputs`, which it returns."""
    inputs = [one.to(formal.type) for one, formal in zip(inputs, callee.inputs, strict=True)]
    given = [formal.type for formal in callee.outputs]
    node = writer.node("StatefulPartitionedCall", inputs, f=callee.name, Tout=given)
    writer.keep(node)
    for result, dtype in zip(writer.results(node), outputs, strict=True):
        writer.output(result.to(dtype))
    return node


def as_one_op(function: Function) -> Function:
    """TensorFlow expects a call's int32 in the host's memory, so those on the device cross as
    int64."""
    constants = sorted(function.constant_inputs)
    inputs = [formal.type for formal in function.inputs]
    outputs = [formal.type for formal in function.outputs]

    inner = Writer(function.name)
    inner.definition.attr["_noinline"].b = True
    going = [
        inner.input(_INT64 if dtype == _INT32 and number not in constants else dtype)
        for number, dtype in enumerate(inputs)
    ]
    # TensorFlow takes an input from the host only if it is needed as a constant.
    for number in constants:
        inner.keep(need_constant(going[number]))
    _call(inner, function, going, [_INT64 if dtype == _INT32 else dtype for dtype in outputs])

    outer = Writer(function.name)
    whole = function.library.add(inner.definition)
    call = _call(outer, whole, [outer.input(dtype) for dtype in inputs], outputs)
    for node in outer.definition.node_def:
        node.device = hooks.CPU
    call.device = "/device:OCL:0"
    call.attr["_input_hostmem"].list.SetInParent()
    call.attr["_input_hostmem"].list.i.extend(constants)
    return function.library.add(outer.definition)
