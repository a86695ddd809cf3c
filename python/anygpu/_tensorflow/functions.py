"""Takes over the calls of each tf.function. The user's own definitions, which SavedModel writes,
stay as they are."""

import contextlib
import functools
import os
import types
from collections.abc import Callable
from typing import Any

from anygpu._tensorflow import hooks, host, plans, visibility
from anygpu._tensorflow.analysis import Library


class _Entry:
    def __init__(self, name: str) -> None:
        self.library = Library()
        self.function = self.library.find(name)
        self.route = plans.Route(self.function)

    @functools.cached_property
    def on_host(self) -> plans.Runner:
        return host.OnHost(self.function, [])


_entries: dict[tuple[int, str], _Entry] = {}


def _entry(context: Any, name: str | bytes) -> _Entry:
    key = context._id, os.fsdecode(name)
    return _entries.get(key) or _entries.setdefault(key, _Entry(key[1]))


def for_dataset(function: Any, are_ours: list[bool]) -> str:
    """The name of what a dataset is to run in its place."""
    entry = _entry(hooks.current(), getattr(function, "name", function))
    return host.off_the_device(entry.function, are_ours, is_kept=True).name


def _call(
    original: Callable[..., Any], context: Any, name: bytes, inputs: list[Any], count: int
) -> Any:
    inputs = list(inputs)
    if not visibility.is_offered(context) or not all(map(hooks.is_eager, inputs)):
        return original(context, name, inputs, count)
    entry = _entry(context, name)
    if len(inputs) != len(entry.function.inputs):
        return original(context, name, inputs, count)
    if visibility.keeps_off(context):
        return entry.on_host(inputs) or None
    visibility.announce()
    with host.interrupts_postponed() if entry.function.resources else contextlib.nullcontext():
        results = entry.route(inputs)
    # The gradient tape tells tensors apart by identity.
    seen = {*map(id, inputs)}
    for number, result in enumerate(results):
        if id(result) in seen:
            results[number] = hooks.alias_of(result)
        seen.add(id(result))
    return results or None


def _remove(original: Callable[..., None], context: Any, name: str) -> None:
    if entry := _entries.pop((context._id, os.fsdecode(name)), None):
        entry.library.remove_added()
    original(context, name)


def _export(original: Callable[..., bytes], context: Any, **given: Any) -> bytes:
    """`experimental_get_compiler_ir` knows only TensorFlow's own devices."""

    def moved(value: Any) -> Any:
        if not hooks.is_eager(value) or not hooks.is_our_variable(value):
            return hooks.to_cpu(value) if hooks.is_eager(value) else value
        copy = hooks.new_cpu_variable(dtype := value._handle_data.shape_and_type[0].dtype)
        hooks.copy_variable(value, copy, dtype)
        return copy

    given["device_name"] = given["device_name"].replace("OCL", "CPU")
    for name in ("flat_args", "captured_inputs"):
        given[name] = [moved(value) for value in given[name]]
    return original(context, **given)


def install() -> None:
    hooks.wrap(hooks.Context, "call_function", _call)
    hooks.wrap(hooks.Context, "remove_function", _remove)
    hooks.wrap(hooks.Context, "get_compiler_ir", _export)
    # A loop's gradient then keeps tensors, as it does for XLA, and not their shapes, which XLA
    # would not know when it compiles.
    in_xla = hooks.loops.util_v1.GraphOrParentsInXlaContext
    hooks.loops.util_v1 = types.SimpleNamespace(
        GraphOrParentsInXlaContext=lambda graph: visibility.is_visible() or in_xla(graph)
    )
