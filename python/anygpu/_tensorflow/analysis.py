"""How the values of a function depend on each other, from its FunctionDef."""

import functools
import graphlib
import itertools
import re
from collections.abc import Iterable
from typing import Any

from anygpu._tensorflow import hooks, nodes

_READ_ONLY_SHAPES = {"Shape", "ShapeN", "Size", "Rank", "VariableShape"}
_READ_ONLY_SHAPES |= {"TensorListLength", "TensorListElementShape"}
_REDUCTIONS = ("Max", "Min", "Sum", "ArgMax", "ArgMin", "Any", "All")
_INDEX_TYPES = (hooks.types.DT_INT32, hooks.types.DT_INT64)
_RESOURCE = hooks.types.DT_RESOURCE
_numbers = itertools.count()


class Library:
    """The functions that one call may reach, and those that we add for it."""

    def __init__(self) -> None:
        self._context = hooks.current()
        self._functions: dict[str, Function] = {}
        self._added: list[str] = []

    def find(self, name: str) -> "Function":
        if name not in self._functions:
            self._functions[name] = Function(self._context.get_function_def(name), self)
        return self._functions[name]

    def add(self, definition: Any) -> "Function":
        """Under a new name, which begins with the one that it has."""
        name = definition.signature.name = f"{definition.signature.name}_ocl{next(_numbers)}"
        self._context.add_function_def(definition)
        self._added.append(name)
        self._functions[name] = Function(definition, self)
        return self._functions[name]

    def remove_added(self) -> None:
        while self._added:
            self._context.remove_function(self._added.pop())


class Function:
    def __init__(self, definition: Any, library: Library) -> None:
        self.definition, self.library = definition, library
        self.name: str = definition.signature.name
        self.inputs = list(definition.signature.input_arg)
        self.outputs = list(definition.signature.output_arg)
        self.returned: list[str] = [definition.ret[formal.name] for formal in self.outputs]
        self.is_jit = "_XlaMustCompile" in definition.attr and definition.attr["_XlaMustCompile"].b
        self.numbers = {formal.name: number for number, formal in enumerate(self.inputs)}
        self.resources = [n for n, formal in enumerate(self.inputs) if formal.type == _RESOURCE]
        self.label = re.sub(r"^__inference_|(_\d+)?(_ocl\d+)*$", "", self.name)
        """Its name in the program."""

    @functools.cached_property
    def by_name(self) -> dict[str, Any]:
        return {node.name: node for node in self.definition.node_def}

    def callees(self, node: Any) -> list["Function"]:
        """Of a call, a branch or a loop."""
        names = nodes.references(node) if node.op in nodes.CONTROL else ()
        return [self.library.find(one.name) for one in names]

    def within(self, node: Any) -> list[Any]:
        """The node, and all those of the functions that it names."""
        return [node, *(one for callee in self.callees(node) for one in callee.all_nodes)]

    @functools.cached_property
    def all_nodes(self) -> list[Any]:
        """With those of the functions that it names."""
        return [one for node in self.by_name.values() for one in self.within(node)]

    def _ancestors(self, tensors: Iterable[str]) -> set[str]:
        """The nodes and inputs that the tensors wait for, with their own."""
        seen, waiting = set(), list(tensors)
        while waiting:
            if (name := nodes.producer(waiting.pop())) not in seen:
                seen.add(name)
                waiting += self.by_name[name].input if name in self.by_name else ()
        return seen

    @functools.cached_property
    def order(self) -> list[Any]:
        """The nodes that TensorFlow would run, each after those that it waits for."""
        effects = [n for n, node in self.by_name.items() if hooks.op_def(node.op).is_stateful]
        needed = self._ancestors([*self.returned, *self.definition.control_ret.values(), *effects])
        before = {n: map(nodes.producer, o.input) for n, o in self.by_name.items() if n in needed}
        names = graphlib.TopologicalSorter(before).static_order()
        return [self.by_name[name] for name in names if name in self.by_name]

    @functools.cached_property
    def dtypes(self) -> dict[str, int]:
        """Of all its tensors."""
        found = {formal.name: formal.type for formal in self.inputs}
        for node in self.by_name.values():
            found |= nodes.results(node) if hooks.op_def(node.op) else {}
        return found

    def resources_of(self, node: Any) -> list[str]:
        return [one for one in nodes.operands(node) if self.dtypes.get(one) == _RESOURCE]

    def maker(self, tensor: str) -> Any:
        """The node that computes the tensor, or None for an input."""
        while (node := self.by_name.get(nodes.producer(tensor))) and node.op == "Identity":
            tensor = node.input[0]
        return node

    def source(self, tensor: str) -> int | None:
        """The number of the input that the tensor is, handed on unchanged."""
        while (node := self.by_name.get(nodes.producer(tensor))) is not None:
            number: int | None = int(tensor.rpartition(":")[2])
            if node.op in nodes.CONTROL:
                callees = self.callees(node)[1 if node.op in nodes.LOOPS else 0 :]
                found = {one.source(one.returned[number or 0]) for one in callees}
                is_kept = node.op not in nodes.LOOPS or found == {number}
                number = found.pop() if len(found) == 1 and is_kept else None
            if number is None or node.op not in ("Identity", "IdentityN", *nodes.CONTROL):
                return None
            tensor = node.input[number + (node.op in nodes.BRANCHES)]
        return self.numbers.get(tensor)

    @functools.cached_property
    def returned_resources(self) -> dict[int, int]:
        """The input that each such output is."""
        handles = (n for n, formal in enumerate(self.outputs) if formal.type == _RESOURCE)
        sources = {number: self.source(self.returned[number]) for number in handles}
        return {number: source for number, source in sources.items() if source is not None}

    @functools.cached_property
    def resource_uses(self) -> dict[int, list[tuple[Any, bool]]]:
        """For each such input: the nodes that get it, and whether each is under jit_compile."""
        found: dict[int, list[tuple[Any, bool]]] = {}
        for node in self.by_name.values() if self.resources else ():
            given = nodes.arguments_of(node)
            uses = [
                (given[number], inner)
                for callee in self.callees(node)
                for number, inner in callee.resource_uses.items()
            ]
            if node.op not in ("Identity", "IdentityN", *nodes.CONTROL):
                uses = [(one, [(node, False)]) for one in self.resources_of(node)]
            for tensor, inner in uses:
                if (number := self.source(tensor)) is not None:
                    found.setdefault(number, []).extend((n, j or self.is_jit) for n, j in inner)
        return found

    def constant_operands(self, node: Any) -> list[str]:
        """Those that XLA must know when it compiles the node."""
        if node.op not in nodes.CONTROL:
            return nodes.constant_operands(node)
        callees = self.callees(node)
        numbers = {number for callee in callees for number in callee.constant_inputs}
        if node.op in nodes.LOOPS:
            numbers = {n for n in numbers if callees[1].source(callees[1].returned[n]) == n}
        return [nodes.arguments_of(node)[number] for number in numbers]

    def _read_by(self, tensor: str) -> list[str]:
        """The tensors whose values a node's result follows from."""
        node = self.by_name[nodes.producer(tensor)]
        number = int(tensor.rpartition(":")[2])
        if node.op == "IdentityN":
            return [node.input[number]]
        if node.op in nodes.CALLS:
            (callee,) = self.callees(node)
            return [node.input[n] for n in callee._inputs_behind([callee.returned[number]])]
        if node.op in nodes.LOOPS:
            body = self.callees(node)[1]
            if body.source(body.returned[number]) == number:
                return [node.input[number]]
        return [] if node.op in _READ_ONLY_SHAPES else nodes.operands(node)

    def _inputs_behind(self, tensors: list[str]) -> set[int]:
        seen, waiting = set(), list(tensors)
        while waiting:
            if (tensor := waiting.pop()) not in seen:
                seen.add(tensor)
                waiting += [] if tensor in self.numbers else self._read_by(tensor)
        return {number for name, number in self.numbers.items() if name in seen}

    @functools.cached_property
    def constant_inputs(self) -> set[int]:
        """At least those that XLA must know when it compiles."""
        needed = [name for node in self.by_name.values() for name in self.constant_operands(node)]
        return self._inputs_behind(needed)

    def _follows_from_data(self, tensor: str) -> bool:
        """And not only from shapes, and from whole numbers that are inputs."""
        seen, waiting = set(), [tensor]
        while waiting:
            if (tensor := waiting.pop()) in seen:
                continue
            seen.add(tensor)
            if tensor in self.numbers:
                if self.dtypes[tensor] not in _INDEX_TYPES:
                    return True
                continue
            op, read = self.by_name[nodes.producer(tensor)].op, self._read_by(tensor)
            if "Random" in op or (op in _REDUCTIONS and self._inputs_behind(read)):
                return True
            waiting += read
        return False

    def follows_from_shapes(self, tensor: str) -> bool:
        """And from constants, with no value of an input."""
        return not self._inputs_behind([tensor]) and not self._follows_from_data(tensor)

    def sizes_from_data(self, node: Any) -> list[str]:
        """XLA would compile a program again for each value of all that these follow from."""
        return [one for one in self.constant_operands(node) if self._follows_from_data(one)]
