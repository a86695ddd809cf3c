"""Writes C++ expressions as steps. A struct or an array is always a place in some memory."""

import abc

from anygpu._cuda import syntax
from anygpu._cuda.steps import UNKNOWN, Steps, Value
from anygpu._cuda.syntax import Cursor, Refusal, Type, is_aggregate, kind, operands, type_of

# By libclang's numbers for the operators.
_SIGNS = "- - - mul div rem add sub shl shr - lt gt le ge eq ne and xor or && || ="
_SIGNS += " mul div rem add sub shl shr and xor or ,"
_UNARY_SIGNS = "x++ x-- ++x --x & * + neg not not"
_BINARY = {number: sign for number, sign in enumerate(_SIGNS.split()) if sign != "-"}
_UNARY = dict(enumerate(_UNARY_SIGNS.split(), 1))
_POSITIONS = ("threadIdx", "blockIdx", "blockDim", "gridDim")


class Expressions(abc.ABC):
    steps: Steps
    this: Value

    @abc.abstractmethod
    def named(self, node: Cursor) -> Value:
        """A variable or a lambda."""

    @abc.abstractmethod
    def call(self, node: Cursor, target: Value | None = None) -> Value:
        """A constructor makes its object at the target."""

    def bound(self, node: Cursor, type_: Type) -> Value:
        """What a variable, a parameter or a result of that type takes."""
        return self.address(node) if syntax.is_reference(type_) else self.value(node)

    def value(self, node: Cursor) -> Value:
        """A number, or the address of a struct or an array."""
        return self.read(self.evaluate(node, False), type_of(node))

    def read(self, found: Value, type_: Type) -> Value:
        if not found.is_place or is_aggregate(type_):
            return found.place(False)
        if type_.is_volatile_qualified() and self.steps.is_a("tensor", *found.memories):
            raise Refusal("a volatile read of global memory")
        return self.steps.load(found, syntax.dtype_of(type_))

    def address(self, node: Cursor) -> Value:
        found = self.evaluate(node, True)
        if found.is_place or is_aggregate(type_of(node)):
            return found.place(False)
        return self.steps.store(self.temporary(type_of(node)), found)

    def temporary(self, type_: Type) -> Value:
        return self.steps.memory("private", 8 if syntax.is_reference(type_) else type_.get_size())

    def assign(self, at: Value, type_: Type, value: Value) -> Value:
        if is_aggregate(type_):
            parts, lanes = syntax.scalars(type_), 1
            is_dense = parts and type_.get_size() * 8 == len(parts) * int(parts[0][1][1:])
            is_vector = is_dense and type_.get_align() == type_.get_size() <= 16
            if is_vector and len(set(parts)) == len(parts) and len({d for _, d in parts}) == 1:
                parts, lanes = parts[:1], len(parts)
            values = [self.steps.access("load", d, value.plus(o), lanes=lanes) for o, d in parts]
            for (offset, dtype), one in zip(parts, values, strict=True):
                self.steps.access("store", dtype, at.plus(offset), one, lanes=lanes)
        elif type_.is_volatile_qualified() and self.steps.is_a("shared", *at.memories):
            self.steps.add("warp_barrier", "u32")  # Such code counts on a warp in step.
            self.steps.store(at, value)
            self.steps.add("warp_barrier", "u32")
        else:
            self.steps.store(at, value)
        return at.place()

    def initialize(self, at: Value, type_: Type, node: Cursor | None) -> Value:
        """With no node, it is its fields' own first values, or zeros."""
        if node is None or kind(node) == "INIT_LIST_EXPR":
            self._fill(at, type_, [] if node is None else operands(node))
        elif syntax.is_reference(type_):
            self.steps.store(at, self.address(node))
        elif kind(node) == "CALL_EXPR" and kind(node.referenced or node) == "CONSTRUCTOR":
            self.call(node, at)
        elif syntax.is_alike(type_, type_of(node)):
            self.assign(at, type_, self.value(node))
        elif is_aggregate(type_of(node)) and kind(type_) != "POINTER":
            raise Refusal(f"a {type_of(node).spelling} in the braces of a {type_.spelling}")
        else:  # Within braces, libclang shows no conversions.
            half = syntax.half_in(type_)
            value = self.steps.convert(self.value(node), half or syntax.dtype_of(type_))
            bits = self.steps.add("apply", "u16", value, fn="bitcast") if half else value
            self.steps.store(at, bits)
        return at.place()

    def _fill(self, at: Value, type_: Type, items: list[Cursor]) -> None:
        """Takes what it needs of the items: inner braces may be left out."""
        is_union = kind(type_.get_declaration()) == "UNION_DECL"
        is_whole = not is_aggregate(type_) or syntax.constructors(type_)
        if items and (is_whole or syntax.is_alike(type_, type_of(items[0]))):
            self.initialize(at, type_, items.pop(0))
            return
        for offset, dtype in syntax.scalars(type_) if is_union or not items else ():
            self.steps.store(at.plus(offset), self.steps.literal(dtype, 0))
        if not items:
            self.construct(at, type_)
            return
        for offset, member, field in syntax.members(type_)[: 1 if is_union else None]:
            if items and kind(items[0]) == "INIT_LIST_EXPR":
                self.initialize(at.plus(offset), member, items.pop(0))
            elif items or field is None or not self.set_default(at, offset, field):
                self._fill(at.plus(offset), member, items)

    def set_default(self, record: Value, offset: int, field: Cursor) -> bool:
        """Gives the field its own first value, if it has one."""
        if (first := syntax.initializer(field)) is not None:
            outer, self.this = self.this, record
            self.initialize(record.plus(offset), type_of(field), first)
            self.this = outer
        return first is not None

    @abc.abstractmethod
    def construct(self, at: Value, type_: Type) -> None:
        """As a constructor with no arguments does."""

    def evaluate(self, node: Cursor, wants_place: bool) -> Value:
        parts, type_ = operands(node), type_of(node)
        is_part = wants_place and parts and kind(node) not in ("DECL_REF_EXPR", "CXX_UNARY_EXPR")
        if not is_part and (number := syntax.constant(node)) is not None:
            return self.steps.literal(syntax.dtype_of(type_), number)
        match kind(node):
            case "CXX_THIS_EXPR":
                return self.this
            case "CALL_EXPR":
                return self.call(node)
            case "MEMBER_REF_EXPR" if kind(node.referenced) == "FIELD_DECL":
                names = [part.referenced for part in parts[:1] if kind(part) == "DECL_REF_EXPR"]
                if names and syntax.annotation(names[0]) == "position":
                    number = 3 * _POSITIONS.index(parts[0].spelling) + "xyz".index(node.spelling)
                    return self.steps.add("position", "u32", number=number)
                at = self.object_of(node).plus(syntax.offset_of(node.referenced))
                is_reference = syntax.is_reference(type_of(node.referenced))
                return (self.steps.load(at, "u64") if is_reference else at).place()
            case "ARRAY_SUBSCRIPT_EXPR":
                return self._arithmetic("add", parts, *map(self.value, parts)).place()
            case "UNARY_OPERATOR" if syntax.unary_operator(node) in _UNARY:
                return self._unary(_UNARY[syntax.unary_operator(node)], parts[0])
            case _ if sign := _BINARY.get(syntax.binary_operator(node)):
                return self._binary(node, sign, *parts)
            case "CONDITIONAL_OPERATOR":
                return self._choose(type_, wants_place, *parts)
            case "INIT_LIST_EXPR":
                return self.initialize(self.temporary(type_), type_, node)
            case "CXX_NULL_PTR_LITERAL_EXPR":
                return self.steps.literal("u64", 0)
            case "PAREN_EXPR" | "UNEXPOSED_EXPR" if len(parts) == 1:
                return self._cast(parts[0], type_, wants_place)
            case other if other.endswith("CAST_EXPR") or other == "COMPOUND_LITERAL_EXPR":
                inner = parts[-1]
                is_read = kind(inner) == "UNEXPOSED_EXPR" or syntax.is_alike(type_, type_of(inner))
                if is_read or {kind(type_), kind(type_of(inner))} & {"ENUM", "VOID"}:
                    return self._cast(inner, type_, wants_place)
                found = self.evaluate(inner, True)  # Nothing reads it: a cast to a reference.
                return found if found.is_place else self._converted(found, inner, type_)
            case "DECL_REF_EXPR" | "LAMBDA_EXPR" | "MEMBER_REF_EXPR":
                return self.named(node)
        raise Refusal(f"this {kind(node).lower().replace('_', ' ')}")

    def object_of(self, member: Cursor) -> Value:
        """The address of what stands before the dot or the arrow."""
        for base in operands(member)[-1:]:
            return self.value(base) if syntax.is_pointer(base) else self.address(base)
        return self.this

    def _cast(self, node: Cursor, type_: Type, wants_place: bool) -> Value:
        if kind(type_) == "VOID" or syntax.is_alike(type_, type_of(node)):
            return self.evaluate(node, wants_place)
        return self._converted(self.value(node), node, type_)

    def _converted(self, value: Value, node: Cursor, type_: Type) -> Value:
        if is_aggregate(type_) and not (kind(type_) != "RECORD" and is_aggregate(type_of(node))):
            raise Refusal(f"the conversion of {type_of(node).spelling} to {type_.spelling}")
        if kind(pointee := type_of(node).get_pointee()) == "RECORD":
            syntax.members(pointee)  # It refuses bases, whose offsets libclang does not give.
        result = value if is_aggregate(type_) else self.steps.convert(value, syntax.dtype_of(type_))
        is_number = not (syntax.is_pointer(node) or is_aggregate(type_of(node)))
        is_made_up = kind(type_) == "POINTER" and is_number and self.steps.known(value) != 0
        return result._replace(memories=UNKNOWN) if is_made_up else result

    def _choose(self, type_: Type, wants_place: bool, test: Cursor, *arms: Cursor) -> Value:
        condition, result = self.value(test), self.steps.memory("private", max(type_.get_size(), 8))
        is_address = wants_place or kind(type_).endswith("ARRAY")
        for arm, holds in zip(arms, (condition, self.steps.apply("not", condition)), strict=True):
            with self.steps.block("if", holds):
                if kind(type_) == "VOID":
                    self.evaluate(arm, False)
                elif is_address:
                    self.steps.store(result, self.address(arm))
                else:
                    self.assign(result, type_, self.value(arm))
        return (self.steps.load(result, "u64") if is_address else result).place()

    def _changed(self, node: Cursor) -> Value:
        if not (found := self.evaluate(node, True)).is_place:
            raise Refusal("a change of a constant")
        return found.place(False)

    def _unary(self, sign: str, node: Cursor) -> Value:
        type_ = type_of(node)
        if sign == "&":
            return self.address(node)
        if "x" not in sign:
            value = self.value(node)
            return value.place(sign == "*") if sign in "*+" else self.steps.apply(sign, value)
        at, step = self._changed(node), 1 if "+" in sign else -1
        old = self.read(at.place(), type_)
        if kind(type_) == "POINTER":
            new = old.plus(step * type_.get_pointee().get_size())
        else:
            new = self.steps.apply("add", old, self.steps.literal(old.dtype, step))
        place = self.assign(at, type_, new)
        return old if sign[0] == "x" else place

    def _binary(self, node: Cursor, sign: str, left: Cursor, right: Cursor) -> Value:
        if sign == ",":
            self.evaluate(left, False)
            return self.evaluate(right, False)
        if sign in ("&&", "||"):
            result = self.steps.store(self.temporary(type_of(node)), first := self.value(left))
            with self.steps.block("if", first if sign == "&&" else self.steps.apply("not", first)):
                self.steps.store(result, self.value(right))
            return self.steps.load(result, "pred")
        if sign != "=" and kind(node) == "BINARY_OPERATOR":
            return self._arithmetic(sign, [left, right], self.value(left), self.value(right))
        value, at = self.value(right), self._changed(left)
        if sign != "=":
            old = self.read(at.place(), type_of(left))
            # The right side has the type that the operation is done in.
            promoted = "s32" if type_of(left).get_size() < 4 else old.dtype
            wide = promoted if sign[:2] == "sh" else value.dtype
            first = old if syntax.is_pointer(left) else self.steps.convert(old, wide)
            result = self._arithmetic(sign, [left, right], first, value)
            value = self.steps.convert(result, old.dtype)
        return self.assign(at, type_of(left), value)

    def _arithmetic(self, sign: str, nodes: list[Cursor], a: Value, b: Value) -> Value:
        sizes = [type_of(one).get_pointee().get_size() for one in nodes if syntax.is_pointer(one)]
        if sign in ("add", "sub") and len(sizes) == 1:
            address, count = (a, b) if syntax.is_pointer(nodes[0]) else (b, a)
            return self.steps.advance(address, count, sizes[0] * (1 if sign == "add" else -1))
        if sign == "sub" and sizes:
            distance = self.steps.convert(self.steps.apply("sub", a, b), "s64")
            return self.steps.apply("div", distance, self.steps.literal("s64", sizes[0]))
        if sign in ("gt", "ge"):
            return self.steps.apply(sign.replace("g", "l"), b, a)
        if sign[:2] == "sh":
            right = "shift_right_signed" if a.dtype[0] == "s" else "shift_right"
            sign, b = "shift_left" if sign == "shl" else right, self.steps.convert(b, a.dtype)
        return self.steps.apply(sign, a, b)
