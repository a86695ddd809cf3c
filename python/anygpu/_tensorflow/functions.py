"""Runs each tf.function in the fewest executions: whole if XLA can compile it, else op by op, with
the functions that it calls treated likewise. The user's own definitions, which SavedModel writes,
stay as they are."""

import itertools
import os
import threading
import warnings
from collections.abc import Callable
from typing import Any

from anygpu._tensorflow import analysis, hooks
from anygpu._tensorflow.whole import as_one_op

_numbers = itertools.count()
_lock = threading.RLock()


class _Route:
    """Stands for one function. `foreign` numbers the resources that XLA cannot take."""

    def __init__(self, context: Any, name: str, foreign: frozenset[int], refused: set[str]) -> None:
        self._context, self._refused = context, refused
        self._functions: dict[str, analysis.Function] = {}
        self._routed: dict[tuple[str, frozenset[int]], str] = {}
        self.added: list[str] = []
        self.wholes: dict[str, str] = {}
        """The functions that run whole, by their stand-ins' names."""
        self.name = self._route(name, foreign)

    def _find(self, name: str) -> analysis.Function:
        if name not in self._functions:
            self._functions[name] = analysis.Function(
                self._context.get_function_def(name), self._find
            )
        return self._functions[name]

    def _route(self, name: str, foreign: frozenset[int]) -> str:
        if (name, foreign) not in self._routed:
            function, own = self._find(name), f"{name}_ocl{next(_numbers)}"
            has_work = (
                sum(node.op not in ("Identity", "NoOp", "Const") for node in function.nodes) > 1
            )
            if has_work and not foreign and name not in self._refused and function.compiles:
                definitions = as_one_op(function, own)
                self.wholes[own] = name
            else:
                definitions = [self._op_by_op(function, own, foreign)]
            for definition in definitions:
                self._context.add_function_def(definition)
                self.added.append(definition.signature.name)
            self._routed[name, foreign] = own
        return self._routed[name, foreign]

    def _op_by_op(self, function: analysis.Function, name: str, foreign: frozenset[int]) -> Any:
        definition = hooks.FunctionDef()
        definition.CopyFrom(function.definition)
        definition.signature.name = name
        for attributes in (definition.attr, *(node.attr for node in definition.node_def)):
            if "_XlaMustCompile" in attributes:
                del attributes["_XlaMustCompile"]
                attributes.pop("_noinline", None)
        for node in definition.node_def:
            callees = list(analysis.references(node))
            for callee in callees:
                formals = self._find(callee.name).inputs
                elsewhere = [
                    number
                    for number, tensor in enumerate(analysis.arguments_of(node))
                    if formals[number].type == hooks.types.DT_RESOURCE
                    and (function.source(tensor) in {None, *foreign} or "CPU" in node.device)
                ]
                # No input has the number -1, which only keeps the function from running whole.
                callee.name = self._route(
                    callee.name,
                    frozenset(elsewhere + [-1] * ("CPU" in node.device or -1 in foreign)),
                )
            if callees and node.op not in analysis.CALLS:
                node.attr["_lower_using_switch_merge"].b = True
            elif not callees and _is_for_the_host(node):
                node.device = "/device:CPU:0"
        return definition


def _is_for_the_host(node: Any) -> bool:
    """Our device has kernels for lists and for types that it lacks, which cannot run."""
    lacking = {hooks.types.DT_VARIANT, *analysis.lacking_dtypes()}
    return bool("TensorList" in node.op or analysis.dtypes_of(node) & lacking)


_routes: dict[str, dict[frozenset[int], _Route]] = {}
_refused: set[str] = set()


def call(
    original: Callable[..., Any], context: Any, name: str, inputs: list[Any], count: int
) -> Any:
    if "CPU" in context.device_name or "GPU" in context.device_name:
        return original(context, name, inputs, count)
    name = os.fsdecode(name)
    foreign = frozenset(
        number
        for number, tensor in enumerate(inputs)
        if tensor._datatype_enum() == hooks.types.DT_RESOURCE and "OCL" not in tensor.device
    )
    with _lock:
        routes = _routes.setdefault(name, {})
        if foreign not in routes:
            # XLA aborts the process on a call that gets a variable with no value.
            foreign |= {
                n for n, one in enumerate(inputs) if n not in foreign and hooks.is_unset(one)
            }
        if foreign not in routes:
            routes[foreign] = _Route(context, name, foreign, _refused)
        route = routes[foreign]
    options = context.function_call_options.as_attrs()
    options["config_proto"] = hooks.without_grappler(options["config_proto"])
    try:
        attributes = tuple(itertools.chain(*options.items()))
        return hooks.quick_execute(route.name, count, inputs, attributes, context) or None
    except hooks.OpError as error:
        failed = [
            whole
            for own, whole in route.wholes.items()
            if route.name == own or whole in error.message
        ]
        if not failed or "out of memory" in error.message:
            raise
        _refused.update(failed)
        _forget(context, name)
        if route.name not in route.wholes:  # Other ops may have had their effects.
            error.add_note(
                "anygpu: a function could not be compiled. A second call runs it op by op."
            )
            raise
        cause = error.message.partition("\n")[0]
    warnings.warn(f"anygpu: {name} runs op by op, since XLA refused it: {cause}", stacklevel=2)
    return call(original, context, name, inputs, count)


def remove(original: Callable[..., None], context: Any, name: str) -> None:
    _forget(context, os.fsdecode(name))
    original(context, name)


def _forget(context: Any, name: str) -> None:
    with _lock:
        for route in _routes.pop(name, {}).values():
            for added in reversed(route.added):
                context.remove_function(added)
