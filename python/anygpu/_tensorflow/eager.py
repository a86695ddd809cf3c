"""Sends each eager op to the device, with its checks, or to the CPU."""

import functools
import itertools
import os
from collections.abc import Callable
from typing import Any

from anygpu._tensorflow import functions, hooks, host, nodes, plans, rules, visibility
from anygpu._tensorflow.analysis import Library
from anygpu._tensorflow.checked import checked_op

_programs: dict[tuple[Any, ...], plans.Program | None] = {}
"""None for an op that the device can run as it is."""


def _constant(original: Callable[..., Any], value: Any, context: Any, dtype: Any = None) -> Any:
    """One of a type that the device lacks stays on the host."""
    if not visibility.is_hidden_late:
        try:
            return original(value, context, dtype)
        except hooks.OpError as error:
            if error.error_code != hooks.UNIMPLEMENTED:
                raise
    return hooks.on_cpu(original, value, context, dtype)


@functools.cache
def _function_attributes(op: str) -> list[str]:
    return [formal.name for formal in hooks.op_def(op).attr if formal.type == "func"]


def _fast_path(original: Callable[..., Any], context: Any, op: str, *rest: Any) -> Any:
    """TensorFlow's way for most ops. Only its slow path tells an op's attributes and tensors."""
    if not visibility.is_offered(context):
        return original(context, op, *rest)
    may_have_variable = rules.updates_or_gathers(op) or _function_attributes(op)
    if visibility.keeps_off(context) and not may_have_variable:
        return hooks.on_cpu(original, context, op, *rest)
    if rules.needs_no_look(op):
        try:
            return original(context, op, *rest)
        except hooks.FAILURES as status:
            if plans.Refusal.of(status.message) is None:
                raise
    elif op not in rules.RULES and not (may_have_variable or rules.may_be_work(op)):
        return hooks.on_cpu(original, context, op, *rest)
    raise hooks.TakeTheSlowPath("anygpu")


def _program(context: Any, node: Any) -> plans.Program | None:
    key = context._id, node.SerializeToString(deterministic=True)
    if key not in _programs:
        checked = checked_op(node, Library())
        _programs[key] = checked and plans.Program(checked)
    return _programs[key]


def _on_device(context: Any, node: Any, inputs: list[Any], plainly: plans.Runner) -> list[Any]:
    if [one._datatype_enum() for one in inputs] != nodes.operand_dtypes(node):
        raise plans.Refusal("its operands have other types than it takes")
    has_checks = rules.RULES[node.op].rewrite is not None and not rules.needs_no_look(node.op)
    if has_checks and (program := _program(context, node)):
        return program(inputs)
    try:
        return plainly(inputs)
    except hooks.FAILURES as status:
        raise plans.Refusal.of(status.message) or status from None


def _slow_path(
    original: Callable[..., Any],
    handle: Any,
    place: str,
    name: bytes,
    inputs: list[Any],
    attributes: Any,
    count: int,
) -> Any:
    context, op = hooks.current(), os.fsdecode(name)
    if not visibility.is_offered(context) or hooks.op_def(op) is None:
        return original(handle, place, name, inputs, attributes, count)

    def run(where: str, given: list[Any]) -> list[Any]:
        return list(original(handle, where, name, given, attributes, count))

    on_cpu = functools.partial(run, place if hooks.is_elsewhere(place) else hooks.CPU)
    node = nodes.of_eager_op(op, attributes) if all(map(hooks.is_eager, inputs)) else None
    if node is None:
        return on_cpu(inputs)
    resources = [n for n, one in enumerate(inputs) if hooks.is_resource(one)]
    are_ours = [hooks.is_our_variable(inputs[number]) for number in resources]
    if any(are_ours) and (names := _function_attributes(op)):
        values = dict(zip(attributes[::2], attributes[1::2], strict=True))
        values |= {name: functions.for_dataset(values[name], are_ours) for name in names}
        attributes = tuple(itertools.chain(*values.items()))
    is_asked = (visibility.keeps_off(context) and not resources) or not all(are_ours)
    cause = host.NO_RULE
    if not is_asked and rules.allows(node) and hooks.types.DT_VARIANT not in nodes.dtypes_of(node):
        try:
            return _on_device(context, node, inputs, functools.partial(run, place))
        except plans.Refusal as refusal:
            cause = str(refusal)
    uses = {number: [node] for number in resources if rules.updates_or_gathers(op)}
    results = host.with_copies(on_cpu, inputs, uses)
    if not is_asked and rules.is_work(node):
        host.report(op, cause)
    return results


def install() -> None:
    hooks.wrap(hooks.constants, "convert_to_eager_tensor", _constant)
    hooks.wrap(hooks.native, "TFE_Py_FastPathExecute", _fast_path)
    hooks.wrap(hooks.native, "TFE_Py_Execute", _slow_path)
