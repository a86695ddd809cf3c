"""Writes the function that the device runs in the place of another: each op as its rule has it."""

from typing import Any

from anygpu._tensorflow import checks, nodes, rules
from anygpu._tensorflow.analysis import Function, Library
from anygpu._tensorflow.writer import Tensor, Writer


def with_checks(function: Function) -> Function:
    """The function itself if it needs no change."""
    return _Rewriter().rewrite(function)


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
            if node.op in nodes.CONTROL:
                self._control(function, node, writer.copy(node))
            elif not rules.is_message(node):
                replaced |= self._op(function, node, writer)
            else:
                writer.definition.node_def.add(name=node.name, op="NoOp")
        if body and (self._check_count > before or not _counts_up(function, body)):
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
        # What waited for the node waits for this one, which has its name.
        op, operands = ("IdentityN", [results]) if results else ("NoOp", [])
        last = writer.node(op, *operands, after=call.awaited)
        last.name = node.name
        return dict(zip(nodes.results(node), nodes.results(last), strict=True))


def _counts_up(condition: Function, body: Function) -> bool:
    """Whether the loop ends by a counter, whatever else it computes."""
    terms = [condition.returned[0]]
    while terms:
        node = condition.maker(terms.pop())
        if node is not None and node.op == "LogicalAnd":
            terms += nodes.operands(node)
        elif node is not None and node.op == "Less":
            counter = condition.source(node.input[0])
            step = None if counter is None else body.maker(body.returned[counter])
            if step is not None and step.op == "AddV2" and body.source(step.input[0]) == counter:
                return True
    return False
