"""Reads one node of a FunctionDef."""

from collections.abc import Iterator
from typing import Any

from anygpu._tensorflow import hooks

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
LOOPS = ("While", "StatelessWhile")
CONTROL = CALLS + BRANCHES + LOOPS
STATEFUL = {op: op.removeprefix("Stateless") for op in BRANCHES + LOOPS} | dict([CALLS])


def of_eager_op(op: str, attributes: Any) -> Any:
    """`attributes` has names and values by turns. None if TensorFlow will refuse them."""
    node, given = hooks.NodeDef(name=op, op=op), attributes or ()
    values = dict(zip(given[::2], given[1::2], strict=True))
    try:
        for formal in hooks.op_def(op).attr:
            value = values.get(formal.name)
            if value is None and formal.HasField("default_value"):
                node.attr[formal.name].CopyFrom(formal.default_value)
            elif "func" not in formal.type:
                node.attr[formal.name].CopyFrom(
                    hooks.attribute_value(value, formal.type, formal.name)
                )
    except (TypeError, ValueError):
        return None
    return node


def operands(node: Any) -> list[str]:
    return [name for name in node.input if name[0] != "^"]


def awaited(node: Any) -> list[str]:
    """Its control inputs, each with its `^`."""
    return [name for name in node.input if name[0] == "^"]


def producer(tensor: str) -> str:
    """The name of a node, or of an input."""
    return tensor.lstrip("^").partition(":")[0]


def attribute(node: Any, name: str) -> Any:
    """Or its default."""
    if name in node.attr:
        return node.attr[name]
    return next(one.default_value for one in hooks.op_def(node.op).attr if one.name == name)


def references(node: Any) -> Iterator[Any]:
    """To the functions that the node names. A loop's condition comes first."""
    definition = hooks.op_def(node.op)
    for formal in definition.attr if definition else ():
        if formal.type == "func":
            yield node.attr[formal.name].func
        elif formal.type == "list(func)":
            yield from node.attr[formal.name].list.func


def arguments_of(node: Any) -> list[str]:
    """What a call, a branch or a loop hands to its functions."""
    return operands(node)[1 if node.op in BRANCHES else 0 :]


def dtypes_for(node: Any, formal: Any) -> list[int]:
    """Those of the tensors that one of the op's inputs or outputs stands for."""
    if formal.type_list_attr:
        return list(attribute(node, formal.type_list_attr).list.type)
    dtype = formal.type or attribute(node, formal.type_attr).type
    return [dtype] * (attribute(node, formal.number_attr).i if formal.number_attr else 1)


def operand_dtypes(node: Any) -> list[int]:
    return [one for formal in hooks.op_def(node.op).input_arg for one in dtypes_for(node, formal)]


def results(node: Any) -> dict[str, int]:
    """Each tensor's name, and its type."""
    return {
        f"{node.name}:{formal.name}:{number}": dtype
        for formal in hooks.op_def(node.op).output_arg
        for number, dtype in enumerate(dtypes_for(node, formal))
    }


def dtypes_of(node: Any) -> set[int]:
    """Those of its operands, its results and its attributes."""
    op = hooks.op_def(node.op)
    named = {attribute(node, one.name).type for one in op.attr if one.type == "type"}
    return named.union(*(dtypes_for(node, one) for one in (*op.input_arg, *op.output_arg)))


def constant_operands(node: Any) -> list[str]:
    """Those that XLA must know when it compiles, which our kernel takes in the host's memory."""
    on_host = {
        name for kernel in hooks.kernels_of(node.op, "OCL") for name in kernel.host_memory_arg
    }
    given, found = iter(operands(node)), []
    for formal in hooks.op_def(node.op).input_arg if on_host else ():
        own = [next(given) for _ in dtypes_for(node, formal)]
        found += own if formal.name in on_host and formal.type != hooks.types.DT_RESOURCE else []
    return found
