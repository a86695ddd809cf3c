"""Finds what the device can do of one `Session.run`: regions of ops that touch no state."""

import collections
import graphlib
import re
from typing import Any

from anygpu._tensorflow import hooks, nodes, rules
from anygpu._tensorflow.writer import Tensor, Writer

_HEAVY = re.compile("MatMul|Einsum|Conv[23]D|DepthwiseConv|FFT")
_KEEPS_ALL_ON_THE_CPU = re.compile("Enqueue|Stage$|SessionHandle|SessionTensor")
"""A region waits for all its operands, so it must not join a queue's two ends. A callable has no
store of tensors."""

Conditions = frozenset[tuple[str, int]]
"""Under which a tensor has a value in TensorFlow 1's control flow: a predicate's name and side, or
"" and the depth of a loop."""


def is_heavy(op: str) -> bool:
    """Whether it can repay the copies to the device and back."""
    return bool(_HEAVY.search(op))


class Subgraph:
    """The operations that one run needs, in an order that they can run in."""

    def __init__(self, fed: set[str], fetched: list[Any], targets: list[Any]) -> None:
        self.fed = fed
        self._before: dict[Any, list[Any]] = {}
        waiting = [*targets, *(one.op for one in fetched if one.name not in fed)]
        while waiting:
            if (op := waiting.pop()) not in self._before:
                makers = [one.op for one in self.computed_inputs(op)] + op.control_inputs
                self._before[op] = [one for one in makers if "NextIteration" not in one.type]
                waiting += makers
        self._close_loops()
        self.order = list(graphlib.TopologicalSorter(self._before).static_order())

    def _close_loops(self) -> None:
        """What leaves a loop also follows from what only its body reads."""
        entries = collections.defaultdict(list)
        for op in self._before:
            if op.type.endswith("Enter"):
                entries[op.get_attr("frame_name")].append(op)
        for op, before in self._before.items():
            if op.type.endswith("Exit"):
                merge = op.inputs[0].op.inputs[0].op
                for entry in (one.op for one in merge.inputs if one.op.type.endswith("Enter")):
                    before += entries[entry.get_attr("frame_name")]

    def computed_inputs(self, op: Any) -> list[Any]:
        return [one for one in op.inputs if one.name not in self.fed]

    def _conditions(self) -> dict[Any, Conditions]:
        found: dict[Any, Conditions] = {}

        def of(tensor: Any) -> Conditions:
            if not tensor.op.type.endswith("Switch"):
                return found.get(tensor.op, frozenset())
            predicate = tensor.op.inputs[1]
            while predicate.op.type == "Identity" and predicate.name not in self.fed:
                predicate = predicate.op.inputs[0]
            return found[tensor.op] | {(predicate.name, tensor.value_index)}

        for op in self.order:
            given = [of(one) for one in self.computed_inputs(op)]
            awaited = (found.get(one, ()) for one in op.control_inputs)
            every = frozenset[tuple[str, int]]().union(*given, *awaited)
            depth = sum(not name for name, _ in every)
            if op.type.endswith("Enter"):
                every |= {("", depth)}
            elif op.type.endswith("Exit"):
                every = found[op.inputs[0].op] - {("", depth - 1)}
            elif op.type.endswith("Merge") and len(given) == 2:
                sides = given[0] ^ given[1]
                is_whole = len(sides) == 2 and len({name for name, _ in sides} - {""}) == 1
                every -= sides if is_whole else frozenset()
            found[op] = every
        return found

    def _is_fit(self, op: Any) -> bool:
        """A reference to a variable has a type of its own, which is no number."""
        return (
            all(one.dtype.as_datatype_enum in rules.NUMBERS for one in (*op.inputs, *op.outputs))
            and self.fed.isdisjoint(one.name for one in op.outputs)
            and not hooks.is_elsewhere(op.device)
            and rules.allows(op.node_def)
            and op.type != "Assert"
            and not _is_constant(op)
        )

    def regions(self) -> list[list[Any]]:
        """Each has a heavy op, and no path leaves it and comes back."""
        kinds = {op.type for op in self.order}
        if not any(map(is_heavy, kinds)) or any(map(_KEEPS_ALL_ON_THE_CPU.search, kinds)):
            return []
        conditions = self._conditions()
        fit = {op for op in self.order if not conditions[op] and self._is_fit(op)}
        for op in reversed(self.order):
            # The session would run what one of its own ops waits for in any case.
            fit.difference_update(() if op in fit else op.control_inputs)
        turns: dict[Any, int] = {}
        groups = collections.defaultdict(list)
        for op in self.order:
            turn = max((turns[one] for one in self._before[op]), default=0)
            turns[op] = turn + (turn % 2 != (op in fit))
            if op in fit:
                groups[turns[op]].append(op)
        return [ops for _, ops in sorted(groups.items()) if any(is_heavy(op.type) for op in ops)]


def _is_constant(op: Any) -> bool:
    return bool(op.type == "Const" and not op.control_inputs)


def as_function(region: list[Any], fed: set[str], outputs: list[Any]) -> tuple[Any, list[Any]]:
    """The region's definition, with copies of its constants, and the tensors that it takes."""
    read = {one.name: one for op in region for one in op.inputs}
    constants = [one.op for name, one in read.items() if name not in fed and _is_constant(one.op)]
    members, writer = dict.fromkeys([*constants, *region]), Writer("Session")
    inputs = [one for one in read.values() if one.op not in members]
    names = {one.name: writer.input(one.dtype.as_datatype_enum).name for one in inputs}
    for op in members:
        node = writer.copy(op.node_def)
        awaited = [f"^{one.name}" for one in op.control_inputs if one in members]
        node.device, node.input[:] = "", [names[one.name] for one in op.inputs] + awaited
        names.update(zip((one.name for one in op.outputs), nodes.results(node), strict=True))
    for one in outputs:
        writer.output(Tensor(writer, names[one.name], one.dtype.as_datatype_enum))
    return writer.definition, inputs
