"""Has the device do the heavy work of a `tf.compat.v1.Session`.

The session itself sees only the CPU, and keeps all state: variables, queues and seeds. It gets one
more node for each region, which runs that as a function under our rules. A callable's connections
then put this node's results in the place of the region's. The program's graph stays as it is.
"""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

from anygpu._devices import say
from anygpu._tensorflow import hooks, host, nodes, plans, regions, visibility
from anygpu._tensorflow.analysis import Library

_numbers = itertools.count()


class _Region:
    """What its node in the session calls."""

    def __init__(self, definition: Any) -> None:
        library = Library()
        self._route = plans.Route(library.add(definition))
        self.error: Exception | None = None
        """The session would raise it as an error of another class."""
        weakref.finalize(self, library.remove_added).atexit = False

    def __call__(self, *arrays: Any) -> list[Any] | None:
        try:
            with hooks.eager_mode():
                results = self._route([hooks.tensor_of(array) for array in arrays])
                return [one.numpy() for one in results] or None
        except hooks.OpError as error:
            self.error = error
            raise


class _Callable:
    """Stands for TensorFlow's own."""

    def __init__(self, session: Any, options: Any) -> None:
        graph, given = session.graph, options
        self._regions: list[_Region] = []
        self._fetched = [graph.as_graph_element(name) for name in options.fetch]
        targets = [graph.as_graph_element(name) for name in options.target]
        self._needed = regions.Subgraph(
            set(options.feed), self._fetched, [getattr(one, "op", one) for one in targets]
        )
        found = [] if options.tensor_connection else self._needed.regions()
        if found and visibility.is_offered(hooks.current()):
            options = self._reroute(session, options, found)
        self.is_rerouted = options is not given
        moved = set(itertools.chain(*found)) if self.is_rerouted else set()
        left = [op for op in self._needed.order if op not in moved]
        self._reported = {op.type for op in left if _is_heavy_unasked(op)}
        self._make = functools.cache(functools.partial(hooks.make_callable, session, options))

    def _reroute(self, session: Any, given: Any, found: list[list[Any]]) -> Any:
        needed, added, options = self._needed, [], hooks.CallableOptions()
        homes: dict[str, str] = {}
        """The new node, by the name of each operation that it stands for."""
        tensors: dict[str, str] = {}
        for region in found:
            name, members = f"anygpu/region_{next(_numbers)}", set(region)
            outside = (op.inputs for op in needed.order if op not in members)
            read = {one.name: one for one in itertools.chain(self._fetched, *outside)}
            outputs = [one for one in read.values() if one.op in members]
            definition, inputs = regions.as_function(region, needed.fed, outputs)
            awaited = {one.name for op in region for one in op.control_inputs if one not in members}
            operands = [tensors.get(one.name, one.name) for one in inputs]
            operands += sorted({f"^{homes.get(one, one)}" for one in awaited})
            self._regions.append(_Region(definition))
            added.append(hooks.python_node(name, self._regions[-1], operands, inputs, outputs))
            homes.update((op.name, name) for op in region)
            tensors.update((one.name, f"{name}:{n}") for n, one in enumerate(outputs))
        if not hooks.extend_session(session, added):
            return given
        options.CopyFrom(given)
        options.fetch[:] = [tensors.get(name, name) for name in given.fetch]
        options.target[:] = [homes.get(nodes.producer(name), name) for name in given.target]
        for theirs, ours in tensors.items():
            options.tensor_connection.add(from_tensor=ours, to_tensor=theirs)
        return options

    def report(self) -> None:
        _explain()
        for op in self._reported:
            host.report(op, "a Session gives OCL only ops outside branches, loops and calls")

    def __call__(self, *arrays: Any, **options: Any) -> Any:
        self.report()
        try:
            if self.is_rerouted:
                visibility.announce()
            return self._make()(*arrays, **options)
        except hooks.OpError:
            for region in self._regions:
                error, region.error = region.error, None
                if error is not None:
                    raise error from None
            raise


def _is_heavy_unasked(op: Any) -> bool:
    return not hooks.is_elsewhere(op.device) and (
        regions.is_heavy(op.type) or op.type in nodes.CONTROL
    )


@functools.cache
def _explain() -> None:
    say("a Session keeps its variables on the CPU, and gives OCL its products and convolutions")


def _may_use_the_device(session: Any) -> bool:
    is_hidden = not visibility.is_visible() or visibility.is_hidden_by(session._config)
    return not is_hidden and not session.sess_str


def _make_callable(original: Callable[..., Any], session: Any, options: Any) -> Any:
    plain = original(session, options)  # Which raises for options that are wrong.
    return _Callable(session, options) if _may_use_the_device(session) else plain


def _run(
    original: Callable[..., Any],
    session: Any,
    handle: Any,
    targets: list[Any],
    fetched: list[Any],
    feeds: dict[Any, Any],
    *settings: Any,
) -> Any:
    if _may_use_the_device(session):
        if handle is not None or any(settings):
            host.report("Session.run", "it has options or is a partial run")
            return original(session, handle, targets, fetched, feeds, *settings)
        fed = (reference.deref() for reference in feeds)
        key = tuple(tuple(one.name for one in group) for group in (fed, fetched, targets))
        known = vars(session).setdefault("_anygpu_callables", {})
        if key not in known:
            options = hooks.CallableOptions(feed=key[0], fetch=key[1], target=key[2])
            known[key] = _Callable(session, options)
        if known[key].is_rerouted:
            return session._do_call(known[key], *feeds.values())
        known[key].report()
    return original(session, handle, targets, fetched, feeds, *settings)


def install() -> None:
    hooks.wrap(hooks.Session, "_make_callable_from_options", _make_callable)
    hooks.wrap(hooks.Session, "_do_run", _run)
