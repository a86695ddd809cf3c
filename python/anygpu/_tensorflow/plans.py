"""Runs a function part by part. Each runner takes a list of tensors, and returns one."""

import functools
from collections.abc import Callable
from typing import Any

from anygpu._tensorflow import hooks, host, nodes, rules
from anygpu._tensorflow.analysis import Function
from anygpu._tensorflow.checked import with_checks
from anygpu._tensorflow.partition import Partition, Place, compiles
from anygpu._tensorflow.whole import as_one_op

Runner = Callable[[list[Any]], list[Any]]
_FAILED_CHECK = "a check has failed"


class Refusal(Exception):
    """The device gave no results, and changed no variable."""

    @classmethod
    def of(cls, message: str) -> "Refusal | None":
        """None for the errors that the CPU is no answer to."""
        if "anygpu: out of memory" in message or "anygpu: interrupted" in message:
            return None
        if _FAILED_CHECK in message:
            return _FailedCheck("OCL would give another result for these values")
        cause = message.rpartition("}} ")[2].strip().partition("\n")[0]
        return cls(f"OCL refused it: {cause}")


class _FailedCheck(Refusal):
    pass


class Program:
    """Runs a function as one execution, or raises Refusal."""

    def __init__(self, function: Function) -> None:
        self._resources, self._count = function.resources, len(function.outputs)
        self._name = as_one_op(function).name
        self._good_variables: list[int] = []

    def __call__(self, inputs: list[Any]) -> list[Any]:
        variables = [inputs[number]._id for number in self._resources]
        if variables != self._good_variables:
            # XLA aborts the process on a variable with no value, and takes two inputs for two.
            if not all(hooks.has_value(inputs[number]) for number in self._resources):
                raise _FailedCheck("a variable has no value yet")
            if len(set(variables)) < len(variables):
                raise _FailedCheck("it got one variable twice")
            self._good_variables = variables
        try:
            return hooks.run_and_wait(self._name, inputs, self._count)
        except hooks.OpError as error:
            raise Refusal.of(error.message) or error from None


class _OnDevice:
    """What the device refuses runs on the CPU, which has the answer or TensorFlow's own error."""

    def __init__(self, function: Function, label: str) -> None:
        self._function, self._label = function, label
        self._program = Program(with_checks(function))
        self._refused: dict[tuple[Any, ...], Refusal] = {}
        """By the shapes of the inputs."""

    @functools.cached_property
    def _on_host(self) -> Runner:
        return host.OnHost(self._function, [], copies_all=True)

    @functools.cached_property
    def _opened(self) -> Runner | None:
        """XLA refuses a loop whose shapes change, for one, and can still compile its body. We
        refuse some uses of a padded tensor, and can do them on one of its true size."""
        function, ours = self._function, frozenset(self._function.resources)
        if function.is_jit:
            is_padded = any(node.op in rules.PADDED for node in function.all_nodes)
            return _in_parts(function, ours) if is_padded else None
        has_control = any(node.op in nodes.CONTROL for node in function.order)
        return _in_parts(function, ours, opens_all=True) if has_control else None

    def __call__(self, inputs: list[Any]) -> list[Any]:
        refusal = self._refused.get(_shapes(inputs)) if self._refused else None
        if refusal is None:
            try:
                return self._program(inputs)
            except Refusal as caught:
                refusal = caught.with_traceback(None)
        is_lasting = not isinstance(refusal, _FailedCheck)
        opened = self._opened if is_lasting else None
        results = (opened or self._on_host)(inputs)
        if is_lasting:
            self._refused[_shapes(inputs)] = refusal
        if opened is None:
            host.report(self._label, str(refusal))
        return results


def _shapes(tensors: list[Any]) -> tuple[Any, ...]:
    return tuple(one._shape_tuple() for one in tensors)


def _is_true(tensor: Any) -> bool:
    """As TensorFlow's branches and loops have it."""
    shape = tensor._shape_tuple()
    return 0 not in shape if shape else bool(tensor.numpy())


def _control(function: Function, node: Any) -> Runner:
    """Each place that calls a function has its own route, and so its own stream of random
    numbers."""
    routes = [Route(callee) for callee in function.callees(node)]

    def loop(state: list[Any]) -> list[Any]:
        while _is_true(routes[0](state)[0]):
            state = routes[1](state)
        return state

    def branch(inputs: list[Any]) -> list[Any]:
        number = int(inputs[0]) if node.op.endswith("Case") else int(not _is_true(inputs[0]))
        return routes[number if 0 <= number < len(routes) else -1](inputs[1:])

    return routes[0] if node.op in nodes.CALLS else loop if node.op in nodes.LOOPS else branch


class _Sequence:
    """Runs parts in turn, and drops each tensor after its last use."""

    def __init__(
        self, function: Function, steps: list[tuple[Runner, list[str], list[str]]], kept: list[str]
    ) -> None:
        self._inputs, self._returned = list(function.numbers), kept
        self._steps: list[tuple[Runner, list[str], list[str], set[str]]] = []
        later = set(kept)
        for run, inputs, outputs in reversed(steps):
            self._steps.insert(0, (run, inputs, outputs, set(inputs) - later))
            later.update(inputs)

    def __call__(self, inputs: list[Any]) -> list[Any]:
        tensors = dict(zip(self._inputs, inputs, strict=True))
        for run, read, made, dropped in self._steps:
            tensors.update(zip(made, run([tensors[name] for name in read]), strict=True))
            for name in dropped:
                del tensors[name]
        return [tensors[name] for name in self._returned]


def _selected(function: Function, run: Runner) -> Runner:
    """For a function of one node, which `run` stands for. The node may read constants."""
    (node,) = (one for one in function.order if one.op in nodes.CONTROL)
    constants = {
        name: hooks.constant_of(function.by_name[nodes.producer(name)])
        for name in nodes.operands(node)
        if name not in function.numbers
    }
    operands, results = nodes.operands(node), list(nodes.results(node))

    def step(inputs: list[Any]) -> list[Any]:
        tensors = constants | dict(zip(function.numbers, inputs, strict=True))
        made = dict(zip(results, run([tensors[name] for name in operands]), strict=True))
        return [made[name] for name in function.returned]

    return step


def _runner(function: Function, place: Place, label: str) -> Runner:
    work = [node for node in function.order if node.op not in rules.NATIVE]
    if place == Place.DEVICE and work:
        return _OnDevice(function, label)
    if place == Place.DEVICE:
        return functools.partial(hooks.run_and_wait, function.name, count=len(function.outputs))
    is_opened = place == Place.ALONE and work[0].op in nodes.CONTROL
    if is_opened and not hooks.is_elsewhere(work[0].device):
        return _selected(function, _control(function, work[0]))
    return host.OnHost(function, host.reasons(function))


def _plan(function: Function, ours: frozenset[int]) -> Runner:
    label = function.label
    if not all(map(rules.can_be_cut_at, function.all_nodes)):
        return host.OnHost(function, [label])
    if function.is_jit:
        is_whole = len(ours) == len(function.resources) and not function.returned_resources
        crossing = {formal.type for formal in function.inputs + function.outputs}
        if is_whole and hooks.types.DT_VARIANT not in crossing and compiles(function):
            return _OnDevice(function, label)
        return host.OnHost(function, [label])
    return _in_parts(function, ours)


def _in_parts(function: Function, ours: frozenset[int], *, opens_all: bool = False) -> Runner:
    cut, label = Partition(function, ours, opens_all=opens_all), function.label
    steps = [
        (_runner(cut.function_of(part), part.place, label), part.inputs, part.outputs)
        for part in cut.parts
    ]
    return _Sequence(function, steps, cut.returned)


class Route:
    """Stands for a function, with a plan for each way that its resources lie on the devices."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._plans: dict[frozenset[int], Runner] = {}
        self._last: tuple[list[int], Runner] | None = None

    def __call__(self, inputs: list[Any]) -> list[Any]:
        resources, last = self._function.resources, self._last
        identities = [inputs[number]._id for number in resources]
        if last is None or last[0] != identities:
            ours = frozenset(n for n in resources if hooks.is_our_variable(inputs[n]))
            if ours not in self._plans:
                self._plans.setdefault(ours, _plan(self._function, ours))
            last = self._last = identities, self._plans[ours]
        return last[1](inputs)
