"""Writes the function that the device runs in the place of another: each op as its rule has it."""

from typing import Any

from anygpu._tensorflow import checks, hooks, loops, nodes, rules
from anygpu._tensorflow.analysis import Function, Library
from anygpu._tensorflow.writer import Tensor, Writer


def with_checks(function: Function) -> Function:
    """The function itself if it needs no change."""
    return loops.with_capacities(_Rewriter().rewrite(function))


def checked_op(node: Any, library: Library) -> Function | None:
    """A function of that op alone, or None if the op needs no change."""
    writer = Writer(node.op)
    copy = writer.copy(node)
    copy.input[:] = [writer.input(dtype).name for dtype in nodes.operand_dtypes(node)]
    writer.keep(copy)
    for result in writer.results(copy):
        writer.output(result)
    plain = Function(writer.definition, library)
    checked = with_checks(plain)
    return None if checked is plain else checked


class _Rewriter:
    def __init__(self) -> None:
        self._check_count = 0

    def rewrite(self, function: Function, body: Function | None = None) -> Function:
        """With a body, the function is that loop's condition. A failed check then ends the loop,
        which might never end on the values that follow."""
        if function.is_jit:
            return function
        writer, before = Writer.like(function.definition), self._check_count
        replaced: dict[str, str] = {}
        for node in function.order:
            if node.op in nodes.CALLS and not function.callees(node)[0].is_jit:
                replaced |= _inline(self.rewrite(*function.callees(node)), node, writer)
            elif node.op in nodes.CONTROL:
                self._control(function, node, writer.copy(node))
            elif not rules.is_message(node):
                replaced |= self._op(function, node, writer)
            else:
                writer.definition.node_def.add(name=node.name, op="NoOp")
        if body and (self._check_count > before or not any(loops.counters(function, body))):
            truth = Tensor(writer, function.returned[0], function.outputs[0].type)
            passed = checks.tell_compiler("passed", truth.to(checks.BOOL))
            writer.definition.ret[function.outputs[0].name] = passed.to(truth.dtype).name
        writer.rename(replaced)
        has_control = any(node.op in nodes.CONTROL for node in function.order)
        is_same = len(writer.definition.node_def) == len(function.order) and not has_control
        return function if is_same else function.library.add(writer.definition)

    def _control(self, function: Function, node: Any, copy: Any) -> None:
        callees, before = function.callees(node), self._check_count
        if node.op in nodes.LOOPS:
            rewritten = [self.rewrite(*callees), self.rewrite(callees[1])]
        else:
            rewritten = [self.rewrite(callee) for callee in callees]
        for reference, callee in zip(nodes.references(copy), rewritten, strict=True):
            reference.name = callee.name
        if node.op not in nodes.CALLS:
            copy.attr["_xla_propagate_compile_time_consts"].b = True
        if self._check_count > before:
            copy.op = nodes.STATEFUL.get(node.op, node.op)

    def _op(self, function: Function, node: Any, writer: Writer) -> dict[str, str]:
        """Returns the names of the tensors that replace its results."""
        steps = rules.rewrites(node.op)
        if not steps:
            writer.copy(node)
            return {}
        writer.prefix = node.name
        call = checks.Call(function, node, writer)
        results = [step(call) for step in steps][-1]
        self._check_count += call.may_fail
        if results is None:
            writer.copy(node).input[:] = nodes.operands(node) + call.awaited
            return {}
        return _replace(node, results, call.awaited, writer)


def _replace(
    node: Any, results: list[Tensor], awaited: list[str], writer: Writer
) -> dict[str, str]:
    """What waited for the node waits for a new one, which has its name."""
    op, operands = ("IdentityN", [results]) if results else ("NoOp", [])
    last = writer.node(op, *operands, after=awaited)
    last.name = node.name
    return dict(zip(nodes.results(node), nodes.results(last), strict=True))


def _inline(callee: Function, call: Any, writer: Writer) -> dict[str, str]:
    """If a call gives a shape, as it does for its gradient, XLA asks for all its operands as
    constants."""
    given = dict(zip(callee.numbers, nodes.operands(call), strict=True))

    def renamed(name: str) -> str:
        if name[0] == "^":
            return f"^{nodes.producer(renamed(name[1:]))}"
        return given.get(name, f"{call.name}/ocl/{name}")

    effects = nodes.awaited(call)
    for node in callee.order:
        copy = writer.copy(node)
        copy.name, copy.input[:] = renamed(node.name), [renamed(name) for name in node.input]
        if hooks.op_def(node.op).is_stateful:
            copy.input.extend(nodes.awaited(call))
            effects.append(f"^{copy.name}")
    pairs = zip(callee.returned, callee.outputs, strict=True)
    return _replace(
        call, [Tensor(writer, renamed(n), one.type) for n, one in pairs], effects, writer
    )
