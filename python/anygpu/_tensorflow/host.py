"""Work that TensorFlow's CPU kernels do, as they would without us. It is counted and named."""

import contextlib
import functools
import itertools
import re
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from anygpu import _core
from anygpu._tensorflow import hooks, nodes, rules
from anygpu._tensorflow.analysis import Function
from anygpu._tensorflow.checked import checked_op
from anygpu._tensorflow.whole import as_one_op
from anygpu._tensorflow.writer import Writer

NO_RULE = "OCL is not known to give the same result"
_READS = ("ReadVariableOp", "VariableShape", "VarIsInitializedOp", "ResourceGather")
_warned: set[str] = set()


def report(name: str, cause: str = NO_RULE) -> None:
    _core.count_host_fallback()
    if name not in _warned:
        _warned.add(name)
        warnings.warn(f"anygpu: {name} ran on the CPU, since {cause}", stacklevel=2)


@contextlib.contextmanager
def interrupts_postponed() -> Iterator[None]:
    """Ctrl-C waits for the end, as it waits for the end of a function without us. A second does
    not."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or not callable(handler := signal.getsignal(signal.SIGINT)):
        yield
        return
    caught = []

    def note(*arguments: Any) -> None:
        caught.append(arguments)
        signal.signal(signal.SIGINT, handler)

    try:
        signal.signal(signal.SIGINT, note)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])


def with_copies(
    run: Callable[[list[Any]], list[Any]], inputs: list[Any], uses: dict[int, list[Any]]
) -> list[Any]:
    """A CPU kernel cannot reach a variable on the device. So each that is among the inputs in
    `uses` gets a copy, and takes the copy's value afterwards, also after an error."""
    groups: dict[int, list[int]] = {}
    for number in uses:
        if hooks.is_our_variable(inputs[number]):
            groups.setdefault(inputs[number]._id, []).append(number)
    if not groups:
        return run(inputs)
    given, written, originals = list(inputs), [], {}
    with interrupts_postponed():
        for numbers in groups.values():
            users = [node for number in numbers for node in uses[number]]
            variable, dtype = inputs[numbers[0]], max(map(_dtype_of_variable, users))
            if not dtype:  # Only its shape is read.
                continue
            copy = hooks.new_cpu_variable(dtype)
            hooks.copy_variable(variable, copy, dtype)
            originals[id(copy)] = variable
            for number in numbers:
                given[number] = copy
            if not all(node.op.startswith(_READS) for node in users):
                written.append((copy, variable, dtype))
        try:
            return [originals.get(id(one), one) for one in run(given)]
        finally:
            for copy, variable, dtype in written:
                hooks.copy_variable(copy, variable, dtype)


def _dtype_of_variable(node: Any) -> int:
    """0 if the node does not tell."""
    if node.op.startswith(("Stateful", "Rng")):
        return int(hooks.types.DT_INT64)
    return int(next((node.attr[name].type for name in ("dtype", "T") if name in node.attr), 0))


def off_the_device(function: Function, are_ours: list[bool], *, is_kept: bool = False) -> Function:
    """Without the requests for our device that a trace leaves on some ops. `are_ours` tells for
    each resource that the function gets whether it is a variable on the device.

    A dataset keeps its function and runs it by itself, so no copy can stand in for a variable.
    There an op on a variable stays with it, and takes its checks along.
    """
    writer, library = Writer.like(function.definition), function.library
    is_known = len(are_ours) == len(function.resources)
    ours = set(itertools.compress(function.resources, are_ours if is_known else ()))
    replaced: dict[str, str] = {}
    is_changed = False
    for node in function.definition.node_def:
        copy = writer.copy(node)
        if node.device and not hooks.is_elsewhere(node.device):
            copy.device, is_changed = "", True
        handles = [function.source(one) in ours for one in function.resources_of(node) if ours]
        for reference in nodes.references(copy):
            callee, keeps = library.find(reference.name), is_kept or node.op not in nodes.CONTROL
            reference.name = off_the_device(callee, handles, is_kept=keeps).name
            is_changed |= reference.name != callee.name
        if is_kept and any(handles) and rules.allows(node) and (one := checked_op(node, library)):
            whole, is_changed = as_one_op(one), True
            copy.op, copy.device = whole.name, ""
            copy.attr.clear()
            names = (f"{node.name}:{formal.name}:0" for formal in whole.outputs)
            replaced.update(zip(nodes.results(node), names, strict=True))
    writer.rename(replaced)
    return library.add(writer.definition) if is_changed else function


def reasons(function: Function) -> list[str]:
    """The ops to name when the function runs on the CPU unasked. Strings, files and datasets are
    the CPU's own work."""
    found = []
    for node in function.definition.node_def:
        inside = [one for one in function.within(node) if not hooks.is_elsewhere(one.device)]
        has_other_variable = rules.allows(node) and rules.updates_or_gathers(node.op)
        if not has_other_variable and inside[:1] == [node] and any(map(rules.is_work, inside)):
            refused = [
                one for one in inside if one.op not in nodes.CONTROL and not rules.allows(one)
            ]
            found += [one.op for one in [*filter(rules.is_work, refused), *refused, node]][:1]
    return found


class OnHost:
    """Runs a function, and reports those ops each time."""

    def __init__(
        self, function: Function, reported: list[str], *, copies_all: bool = False
    ) -> None:
        self._function, self._reported, self._copies_all = function, reported, copies_all
        self._names: dict[tuple[bool, ...], bytes] = {}
        """By which of its resources are on the device."""

    @functools.cached_property
    def _uses(self) -> dict[int, list[Any]]:
        """Reading and assigning work on the device, outside jit_compile. A dataset keeps the
        variable, and so must get no copy."""
        return {
            number: [node for node, _ in uses]
            for number, uses in self._function.resource_uses.items()
            if any(
                self._copies_all or is_jit or rules.updates_or_gathers(node.op)
                for node, is_jit in uses
            )
            and not any("Dataset" in node.op for node, _ in uses)
        }

    def _run(self, inputs: list[Any]) -> list[Any]:
        function = self._function
        key = tuple(hooks.is_our_variable(inputs[number]) for number in function.resources)
        if key not in self._names:
            self._names.setdefault(key, off_the_device(function, list(key)).name.encode())
        given = [hooks.to_cpu(one) for one in inputs]
        arguments = hooks.current(), self._names[key], given, len(function.outputs)
        try:
            results = hooks.on_cpu(hooks.call_function, *arguments) or []
        except hooks.OpError as error:
            # TensorFlow finds the line of the program by the function's name.
            error._message = re.sub(r"(_ocl\d+)+\b", "", error.message)
            raise
        sources = function.returned_resources
        return [inputs[sources[n]] if n in sources else one for n, one in enumerate(results)]

    def __call__(self, inputs: list[Any]) -> list[Any]:
        results = with_copies(self._run, inputs, self._uses)
        for op in self._reported:
            report(op)
        return results
