"""What XLA can make of a function, from its FunctionDef."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from anygpu import _core
from anygpu._tensorflow import hooks

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_LOOPS = ("While", "StatelessWhile")
_READ_ONLY_SHAPES = ("Shape", "ShapeN", "Size", "Rank", "VariableShape")
# XLA would drop these, or pad their results. Only jit_compile asks for that.
_CHANGED_BY_XLA = ("Assert", "CheckNumerics", "Where", "Unique", "DynamicPartition", "NonMaxSupp")


@functools.cache
def lacking_dtypes() -> frozenset[int]:
    doubles = [] if _core.open_device()["has_float64"] else [hooks.types.DT_DOUBLE]
    return frozenset([hooks.types.DT_COMPLEX128, hooks.types.DT_STRING, *doubles])


def references(node: Any) -> Iterator[Any]:
    """To the functions that the node runs."""
    if node.op in CALLS + _BRANCHES + _LOOPS:
        for name in sorted(node.attr):
            value = node.attr[name]
            yield from [value.func] if value.HasField("func") else value.list.func


def operands(node: Any) -> list[str]:
    return [name for name in node.input if not name.startswith("^")]


def arguments_of(node: Any) -> list[str]:
    """What the node hands to its functions."""
    return operands(node)[1 if node.op in _BRANCHES else 0 :]


def dtypes_of(node: Any) -> set[int]:
    return {t for value in node.attr.values() for t in [value.type, *value.list.type] if t}


def _fits(kernel: Any, node: Any) -> bool:
    def allowed(rule: Any) -> bool:
        given = node.attr.get(rule.name)
        types = [given.type, *given.list.type] if given is not None else []
        return {t for t in types if t} <= set(rule.allowed_values.list.type)

    return all(map(allowed, kernel.constraint))


def _constant_operands(node: Any) -> list[str]:
    """Those that XLA must know when it compiles, which our kernel takes in the host's memory."""
    on_host = {
        name for kernel in hooks.kernels_of(node.op, "OCL") for name in kernel.host_memory_arg
    }
    given, found = iter(operands(node)), []
    for formal in hooks.op_def(node.op).input_arg if on_host else ():
        count = node.attr[formal.number_attr].i if formal.number_attr else 1
        count = len(node.attr[formal.type_list_attr].list.type) if formal.type_list_attr else count
        own = [next(given) for _ in range(count)]
        found += own if formal.name in on_host and formal.type != hooks.types.DT_RESOURCE else []
    return found


class Function:
    """`find` gives the others by name."""

    def __init__(self, definition: Any, find: Callable[[str], "Function"]) -> None:
        self.definition, self._find = definition, find
        self.name: str = definition.signature.name
        self.inputs = list(definition.signature.input_arg)
        self.outputs = list(definition.signature.output_arg)
        self.is_jit = "_XlaMustCompile" in definition.attr and definition.attr["_XlaMustCompile"].b
        self._nodes = {node.name: node for node in definition.node_def}

    def source(self, tensor: str) -> int | None:
        """The number of the input that the tensor is."""
        while (node := self._nodes.get(tensor.partition(":")[0])) and node.op == "Identity":
            tensor = node.input[0]
        return self._numbers.get(tensor)

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {formal.name: number for number, formal in enumerate(self.inputs)}

    @functools.cached_property
    def nodes(self) -> list[Any]:
        """With those of the functions that it runs."""
        names = {one.name for node in self._nodes.values() for one in references(node)}
        return [*self._nodes.values(), *(n for name in names for n in self._find(name).nodes)]

    @functools.cached_property
    def compiles(self) -> bool:
        def is_fine(node: Any) -> bool:
            is_changed = node.op.startswith(_CHANGED_BY_XLA) or "CPU" in node.device.upper()
            return (
                any(_fits(kernel, node) for kernel in hooks.kernels_of(node.op, "XLA_CPU_JIT"))
                and dtypes_of(node).isdisjoint(lacking_dtypes())
                and (self.is_jit or not is_changed)
            )

        crossing = {formal.type for formal in self.inputs + self.outputs}
        return (
            crossing.isdisjoint({*lacking_dtypes(), hooks.types.DT_VARIANT})
            and all(map(is_fine, self.nodes))
            and all(self.inputs[n].type != hooks.types.DT_RESOURCE for n in self.constant_inputs)
        )

    @functools.cached_property
    def constant_inputs(self) -> set[int]:
        """At least those that XLA must know when it compiles."""
        needed = [name for node in self._nodes.values() for name in self._needs(node)]
        seen: set[str] = set()
        while needed:
            name, *output = needed.pop().split(":")
            if name in self._nodes and self._nodes[name].op == "IdentityN":
                needed.append(self._nodes[name].input[int(output[-1])])
                continue
            if (
                name not in seen
                and name in self._nodes
                and self._nodes[name].op not in _READ_ONLY_SHAPES
            ):
                needed += operands(self._nodes[name])
            seen.add(name)
        return {number for name, number in self._numbers.items() if name in seen}

    def _needs(self, node: Any) -> list[str]:
        callees = [self._find(one.name) for one in references(node)]
        numbers = {number for callee in callees for number in callee.constant_inputs}
        if node.op in _LOOPS:
            body = self._find(node.attr["body"].func.name)
            numbers = {
                n for n in numbers if body.source(body.definition.ret[body.outputs[n].name]) == n
            }
        return [arguments_of(node)[n] for n in numbers] if callees else _constant_operands(node)
