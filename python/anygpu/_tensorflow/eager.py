"""Sends each eager op to the device, with its checks, or to the CPU."""

import functools
import itertools
import os
from collections.abc import Callable
from typing import Any

from anygpu._tensorflow import functions, hooks, host, nodes, plans, rules, visibility
from anygpu._tensorflow.analysis import Library
from anygpu._tensorflow.checked import checked_op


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


def _is_mistyped(op: str, operands: tuple[Any, ...]) -> bool:
    """The slow path would raise an error of another class for that."""
    found: dict[str, int] = {}
    for formal, operand in zip(hooks.op_def(op).input_arg, operands, strict=False):
        if isinstance(dtype := getattr(operand, "dtype", None), hooks.DType):
            given = dtype.as_datatype_enum
            if given != (formal.type or found.setdefault(formal.type_attr, given)):
                return not formal.type_list_attr
    return False


def _fast_path(original: Callable[..., Any], context: Any, op: str, *rest: Any) -> Any:
    """TensorFlow's way for most ops. Only its slow path tells an op's attributes and tensors."""
    if not visibility.is_offered(context):
        return original(context, op, *rest)
    may_have_variable = rules.updates_or_gathers(op) or _function_attributes(op)
    if visibility.keeps_off(context) and not may_have_variable:
        return hooks.on_cpu(original, context, op, *rest)
    if rules.needs_no_look(op):
        visibility.announce()
        try:
            return original(context, op, *rest)
        except hooks.FAILURES as status:
            if plans.Refusal.of(status.message) is None:
                raise
    is_the_cpus = op not in rules.RULES and not (may_have_variable or rules.may_be_work(op))
    if is_the_cpus or _is_mistyped(op, rest[1:]):
        return hooks.on_cpu(original, context, op, *rest)
    raise hooks.TakeTheSlowPath("anygpu")


class _Op:
    """One with its attributes."""

    def __init__(self, node: Any) -> None:
        self.node, self.is_work = node, rules.is_work(node)
        self.is_allowed = rules.allows(node) and hooks.types.DT_VARIANT not in nodes.dtypes_of(node)
        self._dtypes = nodes.operand_dtypes(node)

    @functools.cached_property
    def _program(self) -> plans.Program | None:
        checked = None if rules.needs_no_look(self.node.op) else checked_op(self.node, Library())
        return plans.Program(checked) if checked else None

    def on_device(self, inputs: list[Any], plainly: plans.Runner) -> list[Any]:
        if [one._datatype_enum() for one in inputs] != self._dtypes:
            raise plans.Refusal("its operands have other types than it takes")
        if self._program:
            return self._program(inputs)
        try:
            return plainly(inputs)
        except hooks.FAILURES as status:
            raise plans.Refusal.of(status.message) or status from None


_allowed: dict[tuple[int, str, str], _Op] = {}


def _find_op(context: Any, name: str, attributes: Any) -> _Op | None:
    key = context._id, name, repr(attributes) if name in rules.RULES else ""
    if key in _allowed:
        return _allowed[key]
    node = nodes.of_eager_op(name, attributes)
    op = None if node is None else _Op(node)
    return _allowed.setdefault(key, op) if op and op.is_allowed and name not in rules.NATIVE else op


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
    found = _find_op(context, op, attributes) if all(map(hooks.is_eager, inputs)) else None
    if found is None:
        return on_cpu(inputs)
    resources = [n for n, one in enumerate(inputs) if hooks.is_resource(one)]
    are_ours = [hooks.is_our_variable(inputs[number]) for number in resources]
    if any(are_ours) and (names := _function_attributes(op)):
        values = dict(zip(attributes[::2], attributes[1::2], strict=True))
        values |= {name: functions.for_dataset(values[name], are_ours) for name in names}
        attributes = tuple(itertools.chain(*values.items()))
    is_asked = (visibility.keeps_off(context) and not resources) or not all(are_ours)
    cause = host.NO_RULE
    if not is_asked and found.is_allowed:
        visibility.announce()
        try:
            return found.on_device(inputs, functools.partial(run, place))
        except plans.Refusal as refusal:
            cause = str(refusal)
    uses = {number: [found.node] for number in resources if rules.updates_or_gathers(op)}
    results = host.with_copies(on_cpu, inputs, uses)
    if not is_asked and found.is_work:
        host.report(op, cause)
    return results


def _on_a_copy(original: Callable[[Any], Any], tensor: Any) -> Any:
    """For DLPack, which has no name for our device."""
    return original(hooks.to_cpu(tensor) if hooks.is_eager(tensor) else tensor)


def install() -> None:
    for name in {"TFE_ToDlpackCapsule", "TFE_DlpackDevice"}.intersection(dir(hooks.native)):
        hooks.wrap(hooks.native, name, _on_a_copy)
    hooks.wrap(hooks.constants, "convert_to_eager_tensor", _constant)
    hooks.wrap(hooks.native, "TFE_Py_FastPathExecute", _fast_path)
    hooks.wrap(hooks.native, "TFE_Py_Execute", _slow_path)
