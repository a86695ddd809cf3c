"""Wraps a function so that TensorFlow compiles it as one op.

jit_compile and automatic clusters reach PJRT only for devices in a private list of TensorFlow's.
Single ops reach it on any device, and a call of a function is such an op unless it is inlined.
"""

from typing import Any

from anygpu._tensorflow import hooks, nodes
from anygpu._tensorflow.analysis import Function
from anygpu._tensorflow.writer import Tensor, Writer

_INT32, _INT64 = hooks.types.DT_INT32, hooks.types.DT_INT64
_READS = {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"}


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


def _written(function: Function) -> dict[int, int]:
    """The variables that it may change, by their numbers among its inputs, with their types."""
    return {
        number: node.attr[name].type
        for number, uses in function.resource_uses.items()
        for node, _ in uses
        for name in ("T", "dtype")
        if node.op not in _READS and name in node.attr
    }


def _update_in_place(call: Any, variable: Tensor, dtype: int) -> None:
    """XLA does not say which parameter a variable is, or which result. A custom call does."""
    before = variable.op("ReadVariableOp", dtype=dtype)
    call.input.append(f"^{nodes.producer(before.name)}")
    after = variable.op("ReadVariableOp", dtype=dtype, after=[f"^{call.name}"])
    settings = {"target_name": "anygpu.update", "backend_config": "", "shape": []}
    writer = variable.writer
    writer.keep(
        writer.node("XlaCustomCall", [before, after], dtype=hooks.types.DT_BOOL, **settings)
    )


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
    work = _call(inner, function, going, [_INT64 if one == _INT32 else one for one in outputs])
    for number, dtype in _written(function).items():
        _update_in_place(work, going[number], dtype)

    outer = Writer(function.name)
    whole = function.library.add(inner.definition)
    call = _call(outer, whole, [outer.input(dtype) for dtype in inputs], outputs)
    for node in outer.definition.node_def:
        node.device = hooks.CPU
    call.device = "/device:OCL:0"
    call.attr["_input_hostmem"].list.SetInParent()
    call.attr["_input_hostmem"].list.i.extend(constants)
    return function.library.add(outer.definition)
