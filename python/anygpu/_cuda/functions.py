"""Writes C++ statements as steps, with each call written out. A jump sets its function's `jump`,
and what it would leave out is done only while that is 0."""

import contextlib
import itertools
import re
from dataclasses import dataclass, field

from anygpu._cuda import syntax
from anygpu._cuda.expressions import Expressions
from anygpu._cuda.steps import Steps, Value
from anygpu._cuda.syntax import Cursor, Refusal, Type, is_aggregate, key, kind, operands, type_of

_CONTINUE, _BREAK, _RETURN = 1, 2, 3
Changed = dict[int, frozenset[int]]  # By function: the variables that it changes.


@dataclass
class _Frame:
    function: Cursor
    depth: int
    jump: Value
    result: Value
    variables: dict[int, Value] = field(default_factory=dict)
    returned: Value | None = None  # By a `return` that every thread reaches.


class Functions(Expressions):
    def __init__(self, steps: Steps, statics: dict[int, Cursor], changed: Changed) -> None:
        """`statics` and `changed` are what an earlier writing of the kernel has found."""
        self.steps, self.statics, self.changed = steps, statics, changed
        self.frames: list[_Frame] = []
        self.globals: dict[int, Value] = {}
        self.closures: dict[int, tuple[dict[int, Value], Value]] = {}
        self.functions: dict[int, Cursor] = {}  # By the step that names one.
        self.statement_now: Cursor = None
        self.this = Value(0, "u64")

    def named(self, node: Cursor) -> Value:
        if kind(node) == "LAMBDA_EXPR":
            return self._close(node)
        variable = node.referenced
        if self.frames and key(variable) in self.frames[-1].variables:
            return self.frames[-1].variables[key(variable)]
        if kind(variable) == "FUNCTION_DECL":
            name = self.steps.literal("u64", 1)
            self.functions[name.step] = variable
            return name
        if kind(variable) != "VAR_DECL":
            raise Refusal(f"{variable.spelling} as a value")
        return self.static(variable)

    def static(self, variable: Cursor) -> Value:
        """Each thread has its own copy of a constant, which it makes first of all."""
        type_, space = type_of(variable), syntax.annotation(variable)
        name = 0 if kind(type_) == "INCOMPLETEARRAY" else key(variable)
        if name not in self.globals and space == "shared":
            self.globals[name] = self.steps.memory("shared", max(type_.get_size(), 0))
        elif name not in self.globals:
            first = syntax.initializer(variable.get_definition() or variable)
            if first is None or not (space or type_.is_const_qualified()):
                raise Refusal(f"the global variable {variable.spelling}")
            self.statics[name] = variable
            self.globals[name] = self.initialize(self.temporary(type_), type_, first)
        return self.globals[name].place()

    def _close(self, node: Cursor) -> Value:
        words = re.match(r"\[([^\]]*)\]", "".join(token.spelling for token in node.get_tokens()))
        if words is None:
            raise Refusal("a lambda in a macro")
        captures, variables = words[1].split(","), dict(self.frames[-1].variables)
        for used in (c.referenced for c in node.walk_preorder() if kind(c) == "DECL_REF_EXPR"):
            found = None if used is None else self.frames[-1].variables.get(key(used))
            is_copied = found and found.is_place and {used.spelling, "="} & {*captures}
            if found and is_copied and f"&{used.spelling}" not in captures:
                type_ = type_of(used)
                type_ = type_.get_pointee() if syntax.is_reference(type_) else type_
                copy = self.temporary(type_)
                variables[key(used)] = self.assign(copy, type_, self.read(found, type_))
        self.closures[key(type_of(node).get_declaration())] = variables, self.this
        return self.steps.memory("private", 1)

    def assign(self, at: Value, type_: Type, value: Value) -> Value:
        """A lambda's captures are known by its type, and are not in memory."""
        is_lambda = kind(type_) == "RECORD" and key(type_.get_declaration()) in self.closures
        return at.place() if is_lambda else super().assign(at, type_, value)

    def call(self, node: Cursor, target: Value | None = None) -> Value:
        function, parts, type_ = node.referenced, operands(node), type_of(node)
        if function is None and kind(type_) == "RECORD":  # A copy that is left out.
            return self.evaluate(parts[-1], False)
        if function is None or kind(type_of(function)) != "FUNCTIONPROTO":
            function = self.functions.get(self.value(parts[0]).step)
        if function is None:
            raise Refusal("a call through a pointer that changes")
        arguments, this = list(node.get_arguments()), self.steps.literal("u64", 0)
        if kind(function) == "CONSTRUCTOR":
            this = target or self.temporary(type_)
            if function.is_default_method() and arguments:
                return self.assign(this, type_, self.value(arguments[0]))
            if function.is_default_method() and kind(type_) == "RECORD":
                return self.initialize(this, type_, None)
            self.construct(this, type_, function, arguments)
            return this.place()
        if function.spelling == "operator=" and function.is_default_method():
            value = self.value(arguments[-1])
            at = self.address(arguments[0]) if len(arguments) == 2 else self.object_of(parts[0])
            return self.assign(at, type_, value)
        # An operator has one more, and a variadic function any number.
        if len(arguments) > len(function.type.get_canonical().argument_types()):
            this = self.address(arguments.pop(0)) if "operator" in function.spelling else this
        elif kind(parts[0]) == "MEMBER_REF_EXPR" and not function.is_static_method():
            this = self.object_of(parts[0])
        if function.get_definition() is not None:
            return self.inline(function.get_definition(), self._passed(function, arguments), this)
        if not (words := syntax.annotation(function).split()):
            raise Refusal(function.spelling)
        values = list(map(self.value, arguments))
        dtype = "u32" if kind(type_) == "VOID" else syntax.dtype_of(type_)
        if words[0] == "atomic":
            return self.steps.access("atomic", dtype, *values, fn=words[1])
        number = syntax.constant(arguments[0]) if words[0] == "position" else 0
        return self.steps.add(words[0], dtype, *values, fn=words[1], number=int(number or 0))

    def construct(
        self, at: Value, type_: Type, function: Cursor = None, arguments: list[Cursor] | None = None
    ) -> None:
        if kind(type_) == "RECORD" and function is None:
            written = [c for c in syntax.constructors(type_) if kind(c) == "CONSTRUCTOR"]
            usable = (c for c in written if all(map(syntax.initializer, c.get_arguments())))
            function = next(usable, None)
            if function is not None and "TEMPLATE" in kind(function.semantic_parent):
                raise Refusal(f"a member of the type {type_.spelling} with no first value")
        if kind(type_) == "RECORD" and function is not None and not function.is_default_method():
            if function.get_definition() is None:
                raise Refusal(f"the constructor of {type_.spelling}")
            self.inline(function.get_definition(), self._passed(function, arguments or []), at)
        elif kind(type_) == "RECORD":
            self._construct_fields(at, type_, {})
        elif kind(type_) == "CONSTANTARRAY" and not type_.is_pod():
            for offset, element, _ in syntax.members(type_):
                self.construct(at.plus(offset), element, function, arguments)

    def _construct_fields(self, at: Value, type_: Type, given: dict[int, Cursor]) -> None:
        for offset, member, one in syntax.members(type_):
            if key(one) in given:
                self.initialize(at.plus(offset), member, given.pop(key(one)))
            elif not self.set_default(at, offset, one):
                self.construct(at.plus(offset), member)
        if given:
            raise Refusal(f"this constructor of {type_.spelling}")

    def _passed(self, function: Cursor, arguments: list[Cursor]) -> list[Value]:
        values, nodes = [], iter(arguments)
        for parameter in function.get_arguments():
            node = next(nodes, None)
            is_default = node is None or (kind(node) == "UNEXPOSED_EXPR" and not operands(node))
            given = syntax.initializer(parameter) if is_default else node
            values.append(self.bound(given, type_of(parameter)))
        return values

    def _declare(self, variable: Cursor, value: Value) -> None:
        type_, frame = type_of(variable), self.frames[-1]
        if syntax.is_reference(type_):
            value = value.place()
        elif is_aggregate(type_) or key(variable) in self.changed[key(frame.function)]:
            value = self.assign(self.temporary(type_), type_, value)
        frame.variables[key(variable)] = value

    def inline(self, function: Cursor, values: list[Value], this: Value) -> Value:
        if any(frame.function == function for frame in self.frames):
            raise Refusal(f"the recursion of {function.spelling}")
        if key(function) not in self.changed:
            self.changed[key(function)] = syntax.changed_variables(function)
        type_, parts = function.result_type.get_canonical(), list(function.get_children())
        caller = self.statement_now, self.this
        captured, self.this = self.closures.get(key(function.semantic_parent), ({}, this))
        jump = self.steps.store(self.steps.memory("private", 4), self.steps.literal("u32", 0))
        result = jump if kind(type_) == "VOID" else self.temporary(type_)
        self.frames.append(_Frame(function, self.steps.depth, jump, result, dict(captured)))
        for parameter, value in zip(function.get_arguments(), values, strict=True):
            self._declare(parameter, value)
        if kind(function) == "CONSTRUCTOR":
            pairs = itertools.pairwise(parts)
            given = {key(a.referenced): b for a, b in pairs if kind(a) == "MEMBER_REF"}
            if len(operands(function)) > len(given):  # It calls another constructor.
                given[0] = None
            self._construct_fields(this, function.semantic_parent.type.get_canonical(), given)
        self._statement(parts[-1])
        returned, (self.statement_now, self.this) = self.frames.pop().returned, caller
        if is_aggregate(type_) or kind(type_) == "VOID":
            return result
        returned = returned or self.steps.load(result, syntax.dtype_of(type_))
        return returned.place(syntax.is_reference(type_))

    def _has_jumped(self, jump: int) -> Value:
        now = self.steps.load(self.frames[-1].jump, "u32")
        return self.steps.apply("eq", now, self.steps.literal("u32", jump))

    def _jump(self, jump: int) -> set[int]:
        self.steps.store(self.frames[-1].jump, self.steps.literal("u32", jump))
        return {jump}

    def _land(self, jump: int, jumps: set[int]) -> set[int]:
        if jump in jumps:
            with self.steps.block("if", self._has_jumped(jump)):
                self._jump(0)
        return jumps - {jump}

    def _sequence(self, nodes: list[Cursor]) -> set[int]:
        jumps: set[int] = set()
        found: set[int] = set()
        with contextlib.ExitStack() as blocks:
            for node in nodes:
                if found:
                    blocks.enter_context(self.steps.block("if", self._has_jumped(0)))
                if self.frames[-1].returned is None:
                    jumps |= (found := self._statement(node))
        return jumps

    def _statement(self, node: Cursor, is_unrolled: bool = False) -> set[int]:
        """Returns the jumps that may leave it."""
        parts, frame = list(node.get_children()), self.frames[-1]
        if node.location.file is not None and not node.location.is_in_system_header:
            self.statement_now = node
        match kind(node):
            case "COMPOUND_STMT" | "DECL_STMT" | "NULL_STMT":
                return self._sequence(parts)
            case "UNEXPOSED_STMT" if len(parts) == 1:  # It has an attribute or a pragma.
                return self._statement(parts[0], True)
            case "VAR_DECL" if not syntax.is_global(node) and not syntax.annotation(node):
                first, type_ = syntax.initializer(node), type_of(node)
                if first is not None and not is_aggregate(type_):
                    self._declare(node, self.bound(first, type_))
                    return set()
                at = frame.variables[key(node)] = self.temporary(type_).place()
                if first is not None:
                    self.initialize(at.place(False), type_, first)
            case "IF_STMT":
                return self._if(parts)
            case "FOR_STMT" | "WHILE_STMT" | "DO_STMT":
                return self._loop(node, parts, is_unrolled)
            case "SWITCH_STMT" if len(parts) == 2 and kind(parts[1]) == "COMPOUND_STMT":
                return self._switch(self.value(parts[0]), list(parts[1].get_children()))
            case "BREAK_STMT" | "CONTINUE_STMT":
                return self._jump(_BREAK if kind(node) == "BREAK_STMT" else _CONTINUE)
            case "RETURN_STMT":
                type_, value = frame.function.result_type.get_canonical(), frame.result
                is_nested = self.steps.depth > frame.depth
                if kind(type_) == "VOID":
                    self._sequence(parts)
                else:
                    value = self.bound(parts[0], type_)
                    if is_nested or is_aggregate(type_):
                        self.assign(frame.result, type_, value)
                if is_nested:
                    return self._jump(_RETURN)
                frame.returned = value
            case "ASM_STMT":
                raise Refusal("inline assembly (PTX)")
            case _ if not node.kind.is_declaration():
                self.evaluate(node, False)
        return set()

    def _if(self, parts: list[Cursor]) -> set[int]:
        has_first = len(parts) > 2 and syntax.is_test(parts[1]) and kind(parts[1]) != "CALL_EXPR"
        is_condition = kind(parts[0]) != "VAR_DECL" and kind(type_of(parts[0])) == "BOOL"
        if has_first or len(parts) > 3 or not is_condition:
            self._statement(parts.pop(0))
        if kind(parts[0]) == "VAR_DECL":
            self._statement(parts.pop(0))
        condition, jumps = self.value(parts[0]), set()
        if (known := self.steps.known(condition)) is not None:
            return self._sequence(parts[1:2] if known else parts[2:])
        ways = condition, self.steps.apply("not", condition)
        for arm, holds in zip(parts[1:], ways, strict=False):
            with self.steps.block("if", holds):
                jumps |= self._statement(arm)
        return jumps

    def _loop(self, node: Cursor, parts: list[Cursor], is_unrolled: bool) -> set[int]:
        body = parts.pop(0 if kind(node) == "DO_STMT" else -1)
        if any(kind(part) == "VAR_DECL" for part in parts):
            raise Refusal("a declaration in a loop's condition")
        if kind(node) != "FOR_STMT":
            parts = [None, parts[0], None]
        elif len(parts) < 3:
            is_test = list(map(syntax.is_test, parts))
            words = [token.spelling for token in itertools.islice(node.get_tokens(), 3)]
            has_first = parts and not is_test[0]
            if len(parts) == 1 and kind(parts[0]) != "DECL_STMT" and words == ["for", "(", ";"]:
                has_first = False
            first = parts.pop(0) if has_first else None
            parts = [first, parts.pop(0) if any(is_test) else None, *parts, None]
        first, test, step = parts[:3]
        self._sequence([] if first is None else [first])
        # Drivers warn of a loop that they cannot write out.
        is_counted = is_unrolled and all(p is not None and syntax.is_fixed(p) for p in parts[:3])
        with self.steps.block("loop", number=int(is_counted)):
            if test is not None and kind(node) != "DO_STMT":
                self.steps.add("while", "u32", self.value(test))
            if jumps := self._land(_CONTINUE, self._statement(body)):
                self.steps.add("while", "u32", self._has_jumped(0))
            if kind(node) == "DO_STMT":
                self.steps.add("while", "u32", self.value(test))
            elif test is None and not jumps:
                raise Refusal("a loop that never ends")
            self._sequence([] if step is None else [step])
        return self._land(_BREAK, jumps)

    def _switch(self, value: Value, nodes: list[Cursor]) -> set[int]:
        steps = self.steps
        cases: list[tuple[Value | None, list[Cursor]]] = []
        is_chosen = is_in = steps.literal("pred", 0)
        for node in nodes:
            while kind(node) in ("CASE_STMT", "DEFAULT_STMT"):
                *label, node = node.get_children()
                if len(label) > 1:
                    raise Refusal("a range of cases")
                wanted = steps.convert(self.value(label[0]), value.dtype) if label else None
                holds = wanted and steps.apply("eq", value, wanted)
                is_chosen = steps.apply("or", is_chosen, holds or is_chosen)
                cases.append((holds, []))
            (cases[-1][1] if cases else []).append(node)
        jumps: set[int] = set()
        for holds, statements in cases:
            is_in = steps.apply("or", is_in, holds or steps.apply("not", is_chosen))
            with steps.block("if", steps.apply("and", is_in, self._has_jumped(0))):
                jumps |= self._sequence(statements)
        return self._land(_BREAK, jumps)
