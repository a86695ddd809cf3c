"""Cuts a function into as few parts as can be: those for the device, and those for the CPU."""

import collections
import enum
import functools
from dataclasses import dataclass, field
from typing import Any

from anygpu._tensorflow import hooks, nodes, rules
from anygpu._tensorflow.analysis import Function
from anygpu._tensorflow.writer import Tensor, Writer

_RESOURCE = hooks.types.DT_RESOURCE
_HANDS_ON = ("Identity", "IdentityN", "NoOp")
_FIXED_LISTS = ("TensorListFromTensor", "TensorListReserve", "TensorListSetItem")
"""In XLA their lists keep their length."""


class Place(enum.IntEnum):
    """Parts take turns in this order."""

    HOST = 0
    ALONE = 1
    """A call, branch or loop that is cut up in its turn, or an op that needs copies of
    variables."""
    DEVICE = 2


@dataclass
class Part:
    place: Place
    nodes: list[Any] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


def compiles(function: Function, *, is_looped: bool = False) -> bool:
    """Whether all of the function may be one program."""
    if any(function.inputs[number].type == _RESOURCE for number in function.constant_inputs):
        return False
    if function.is_jit:
        return all(map(rules.allows_in_jit, function.all_nodes))
    return all(
        _node_compiles(function, node, is_looped=is_looped)
        and node.op not in rules.PADDED
        and (is_looped or not function.sizes_from_data(node))
        for node in function.order
    )


def _resized_lists(function: Function, node: Any) -> list[str]:
    """The operands that the node, or a function that it runs, pushes to or pops from."""
    if node.op in ("TensorListPushBack", "TensorListPopBack"):
        return [node.input[0]]
    numbers = (
        callee.source(one)
        for callee in function.callees(node)
        for inner in callee.order
        for one in _resized_lists(callee, inner)
    )
    return [nodes.arguments_of(node)[number] for number in numbers if number is not None]


def _node_compiles(function: Function, node: Any, *, is_looped: bool = False) -> bool:
    makers = (function.maker(one) for one in _resized_lists(function, node))
    # Where a constant lies makes no difference. Keras 2 puts one on the CPU in each LSTM and GRU.
    is_pinned = hooks.is_elsewhere(node.device) and node.op != "Const"
    if is_pinned or any(one and one.op in _FIXED_LISTS for one in makers):
        return False
    if node.op not in nodes.CONTROL:
        return rules.allows(node) or rules.is_message(node)
    is_looped |= node.op in nodes.LOOPS
    return rules.allows_in_jit(node) and all(
        compiles(callee, is_looped=is_looped) for callee in function.callees(node)
    )


def _computes_floats(node: Any) -> bool:
    has_floats = rules.is_work(node) and not rules.FLOATS.isdisjoint(nodes.operand_dtypes(node))
    return has_floats and rules.allows(node)


class Partition:
    """`ours` numbers the inputs that are variables on the device. With `opens_all`, no call, branch
    or loop is compiled whole."""

    def __init__(self, function: Function, ours: frozenset[int], *, opens_all: bool) -> None:
        self._function, self._opens_all = function, opens_all
        self._ours = {function.inputs[number].name for number in ours}
        self._nodes: dict[str, Any] = {}
        self._operands: dict[str, list[str]] = {}
        self._awaited: dict[str, set[str]] = {}
        self.returned = self._skip_identities()
        self._places = {name: self._place(node) for name, node in self._nodes.items()}
        self.parts = self._group(self._settle_turns())

    def _skip_identities(self) -> list[str]:
        """Finds the nodes that do something, and what each reads and waits for."""
        function, same, awaited = self._function, dict[str, str](), dict[str, set[str]]()
        for node in function.order:
            operands = [same.get(one, one) for one in nodes.operands(node)]
            before = (awaited.get(name, {name}) for name in map(nodes.producer, node.input))
            waits = set[str]().union(*before) & self._nodes.keys()
            if node.op in _HANDS_ON and not hooks.is_elsewhere(node.device):
                same.update(zip(nodes.results(node), operands, strict=True))
                awaited[node.name] = waits
            elif node.op != "Const" or waits:
                self._nodes[node.name] = node
                self._operands[node.name], self._awaited[node.name] = operands, waits
                for result, dtype in nodes.results(node).items():
                    if dtype == _RESOURCE and (number := function.source(result)) is not None:
                        same[result] = function.inputs[number].name
        returned = [same.get(one, one) for one in function.returned]
        for name in {*map(nodes.producer, returned)} - {*self._nodes, *function.numbers}:
            self._nodes = {name: function.by_name[name]} | self._nodes
            self._operands[name], self._awaited[name] = [], set()
        return returned

    def _place(self, node: Any) -> Place:
        function = self._function
        tensors = [*self._operands[node.name], *nodes.results(node)]
        resources = [one for one in tensors if function.dtypes[one] == _RESOURCE]
        sources = (function.source(one) for one in resources)
        is_fit = (
            all(n is not None and function.inputs[n].name in self._ours for n in sources)
            and not (self._opens_all and node.op in nodes.CONTROL)
            and _node_compiles(function, node)
        )
        return Place.DEVICE if is_fit else self._other_place(node)

    def _other_place(self, node: Any) -> Place:
        """A branch or loop that only counts and copies is quicker on the CPU than step by step."""
        has_ours = not self._ours.isdisjoint(self._operands[node.name])
        if node.op not in nodes.CONTROL:
            return Place.ALONE if has_ours and rules.updates_or_gathers(node.op) else Place.HOST
        is_worth_opening = not hooks.is_elsewhere(node.device) and (
            node.op in nodes.CALLS or any(map(_computes_floats, self._function.within(node)))
        )
        return Place.ALONE if has_ours or is_worth_opening else Place.HOST

    @functools.cached_property
    def _cuts(self) -> dict[str, set[str]]:
        """For each node, those that must be in an earlier program, since they give it a size."""
        found = {}
        for name, node in self._nodes.items():
            operands = self._operands[name]
            sizes = self._function.sizes_from_data(node) if self._places[name] else []
            pairs = zip(nodes.operands(node), operands, strict=True)
            found[name] = {nodes.producer(own) for given, own in pairs if given in sizes} | {
                one for one in self._producers(name) if self._nodes[one].op in rules.PADDED
            }
        return found

    def _producers(self, name: str) -> set[str]:
        return {*map(nodes.producer, self._operands[name])} & self._nodes.keys()

    def _turns(self, earliest: dict[str, int]) -> dict[str, int]:
        turns: dict[str, int] = {}
        for name in self._nodes:
            before = self._awaited[name] | self._producers(name)
            after = (turns[one] + (one in self._cuts[name]) for one in before)
            turn = max(earliest.get(name, 0), *after, 0)
            turns[name] = turn + (self._places[name] - turn) % len(Place)
        return turns

    def _settle_turns(self) -> dict[str, int]:
        """Only numbers enter or leave a program. So a list is made no earlier than it is used, and
        if its uses still lie apart, they leave the device."""
        dtypes, may_cross = self._function.dtypes, rules.NUMBERS | {_RESOURCE}
        uses = [(name, one) for name in self._nodes for one in self._operands[name]]
        uses += [("", one) for one in self.returned]
        edges = [
            (maker, user)
            for user, one in uses
            if dtypes[one] not in may_cross
            and ((maker := nodes.producer(one)) in self._nodes or one in self._function.numbers)
        ]
        while True:
            earliest: dict[str, int] = {}
            for _ in range(8):
                turns = self._turns(earliest)
                apart = [
                    (maker, user)
                    for maker, user in edges
                    if turns.get(maker) != turns.get(user)
                    and Place.DEVICE in (self._places.get(maker), self._places.get(user))
                ]
                if not apart:
                    return turns
                stuck = [e for e in apart if {*map(self._places.get, e)} != {Place.DEVICE}]
                if stuck:
                    break
                for maker, user in apart:
                    earliest[maker] = max(earliest.get(maker, 0), turns[user])
            for name in {name for edge in stuck or apart for name in edge}:
                if self._places.get(name) == Place.DEVICE:
                    self._places[name] = self._other_place(self._nodes[name])

    def _group(self, turns: dict[str, int]) -> list[Part]:
        parts: dict[tuple[int, str], Part] = {}
        home: dict[str, Part] = collections.defaultdict(lambda: Part(Place.HOST))
        for name in sorted(turns, key=turns.__getitem__):
            place = self._places[name]
            key = turns[name], name if place == Place.ALONE else ""
            home[name] = parts.setdefault(key, Part(place))
            home[name].nodes.append(self._nodes[name])
        for part in parts.values():
            read = dict.fromkeys(one for node in part.nodes for one in self._operands[node.name])
            part.inputs = [
                one
                for one in read
                if one in self._function.numbers
                or (nodes.producer(one) in turns and home[nodes.producer(one)] is not part)
            ]
        crossing = [one for part in parts.values() for one in part.inputs]
        for one in dict.fromkeys([*crossing, *self.returned]):
            home[nodes.producer(one)].outputs.append(one)
        return list(parts.values())

    def function_of(self, part: Part) -> Function:
        """Each part has its own copy of the constants that it reads."""
        whole, writer = self._function, Writer(self._function.name)
        names = {one: writer.input(whole.dtypes[one]).name for one in part.inputs}
        own = {node.name for node in part.nodes}
        read = [one for name in own for one in self._operands[name] if one not in names]
        producers = {*map(nodes.producer, [*read, *part.outputs])}
        for name in sorted(producers - own):
            del writer.copy(whole.by_name[name]).input[:]
        for node in part.nodes:
            awaited = (self._awaited[node.name] & own) - self._producers(node.name)
            operands = [names.get(one, one) for one in self._operands[node.name]]
            writer.copy(node).input[:] = operands + [f"^{one}" for one in sorted(awaited)]
            if node.name not in producers or hooks.op_def(node.op).is_stateful:
                writer.keep(node)
        for one in part.outputs:
            writer.output(Tensor(writer, one, whole.dtypes[one]))
        return whole.library.add(writer.definition)
