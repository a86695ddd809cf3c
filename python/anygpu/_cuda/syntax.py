"""What libclang knows of C++ source, beyond what its Python package asks for."""

import ctypes
import re
from typing import Any, TypeAlias

from clang import cindex

Cursor: TypeAlias = Any
Type: TypeAlias = Any
# By libclang's number for the kind of type. A pointer or a reference is an address.
_DTYPES = {
    3: "pred", 4: "u8", 5: "u8", 8: "u16", 9: "u32", 10: "u64", 11: "u64", 13: "s8", 14: "s8",
    16: "s16", 17: "s32", 18: "s64", 19: "s64", 21: "f32", 22: "f64", 24: "u64", 101: "u64",
    103: "u64", 104: "u64",
}  # fmt: skip
_HALVES = {"__fp16": "f16", "__bf16": "bf16"}
_MOST_ELEMENTS = 4096


class Refusal(Exception):
    """Names what the source uses that is beyond us."""


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((f"clang_{name}", cindex.conf.lib))


binary_operator = _function("getCursorBinaryOperatorKind", ctypes.c_int, cindex.Cursor)
unary_operator = _function("getCursorUnaryOperatorKind", ctypes.c_int, cindex.Cursor)
is_global = _function("Cursor_hasVarDeclGlobalStorage", ctypes.c_int, cindex.Cursor)
_is_anonymous = _function("Cursor_isAnonymousRecordDecl", ctypes.c_uint, cindex.Cursor)
_initializer = _function("Cursor_getVarDeclInitializer", cindex.Cursor, cindex.Cursor)
_printed = _function("getCursorPrettyPrinted", cindex._CXString, cindex.Cursor, ctypes.c_void_p)
_template_kind = _function("getTemplateCursorKind", ctypes.c_int, cindex.Cursor)
_unqualified = _function("getUnqualifiedType", cindex.Type, cindex.Type)
_evaluate = _function("Cursor_Evaluate", ctypes.c_void_p, cindex.Cursor)
_result_kind = _function("EvalResult_getKind", ctypes.c_int, ctypes.c_void_p)
_as_integer = _function("EvalResult_getAsLongLong", ctypes.c_longlong, ctypes.c_void_p)
_as_float = _function("EvalResult_getAsDouble", ctypes.c_double, ctypes.c_void_p)


def kind(node: Cursor | Type) -> str:
    try:
        return str(node.kind.name)
    except ValueError:  # The package has no name for it.
        return "CONSTRUCT"


def key(declaration: Cursor) -> int:
    return int(declaration.canonical.data[0])


def type_of(node: Cursor) -> Type:
    """A parameter that is written as an array is a pointer. libclang shows it as an array, and
    also what is computed from it."""
    type_ = node.type.get_canonical()
    if "ARRAY" not in kind(type_):
        return type_
    if kind(node) == "PARM_DECL":
        function = node.semantic_parent
        number = list(function.get_arguments()).index(node)
        return function.type.get_canonical().argument_types()[number]
    sources = [node.referenced] if kind(node) == "DECL_REF_EXPR" else operands(node)
    is_part = re.search("SUBSCRIPT|MEMBER|CALL|LIST|CAST", kind(node)) or unary_operator(node) == 6
    return type_ if is_part else next(map(type_of, filter(is_pointer, sources)), type_)


def is_pointer(node: Cursor) -> bool:
    return kind(type_of(node)) == "POINTER"


def is_alike(one: Type, other: Type) -> bool:
    return bool(_unqualified(one) == _unqualified(other))


def is_aggregate(type_: Type) -> bool:
    return kind(type_) in ("RECORD", "CONSTANTARRAY", "INCOMPLETEARRAY")


def is_reference(type_: Type) -> bool:
    return kind(type_).endswith("VALUEREFERENCE")


def dtype_of(type_: Type) -> str:
    if kind(type_) == "ENUM":
        type_ = type_.get_declaration().enum_type.get_canonical()
    if dtype := _DTYPES.get(type_._kind_id) or _HALVES.get(type_.spelling):
        return dtype
    raise Refusal(f"a value of the type {type_.spelling}")


def half_in(type_: Type) -> str:
    """If the type is the prelude's struct for a 16-bit float, that float's."""
    return _HALVES.get(type_.spelling.split("__narrow<")[-1].removesuffix(">"), "")


def operands(node: Cursor) -> list[Cursor]:
    """Its children that are expressions."""
    return [child for child in node.get_children() if 100 <= child._kind_id < 200]


def annotation(node: Cursor) -> str:
    return next((c.spelling for c in node.get_children() if kind(c) == "ANNOTATE_ATTR"), "")


def initializer(variable: Cursor) -> Cursor | None:
    if kind(variable) != "FIELD_DECL":
        return cindex.Cursor.from_cursor_result(_initializer(variable), None, [variable])
    printed = cindex._CXString.from_result(_printed(variable, None))
    has_one = re.search(rf"\b{re.escape(variable.spelling)}(\[\w*\])* ?[={{]", printed)
    return operands(variable)[-1] if has_one and operands(variable) else None


def _has_effect(node: Cursor) -> bool:
    if kind(node) == "CALL_EXPR":
        return not node.spelling.startswith("__builtin_")
    changes = 22 <= binary_operator(node) <= 32 or 1 <= unary_operator(node) <= 4
    return changes or (kind(node) != "CXX_UNARY_EXPR" and any(map(_has_effect, operands(node))))


def constant(node: Cursor) -> int | float | None:
    """libclang also gives the value of what has side effects, and leaves those out."""
    result = None if is_aggregate(type_of(node)) else _evaluate(node)
    read = {1: _as_integer, 2: _as_float}.get(_result_kind(result)) if result else None
    return read(result) if read and not _has_effect(node) else None


def is_test(node: Cursor) -> bool:
    """libclang does not say which parts of a `for` or an `if` are there. A condition is this."""
    return kind(type_of(node)) == "BOOL" and not 22 <= binary_operator(node) <= 32


def is_fixed(part: Cursor) -> bool:
    """Whether this part of a `for` sets, bounds or moves its counter by a constant."""
    while kind(part).endswith(("DECL", "DECL_STMT")) and list(part.get_children()):
        *_, part = part.get_children()
    last = (operands(part) or [part])[-1] if binary_operator(part) else part
    return 1 <= unary_operator(part) <= 4 or constant(last) is not None


def offset_of(field: Cursor) -> int:
    """In bytes. libclang leaves out the step into an anonymous struct or union."""
    owner, bits = field.semantic_parent, field.get_field_offsetof()
    if _is_anonymous(owner):
        bits = owner.semantic_parent.type.get_offset(field.spelling)
    if field.is_bitfield() or bits < 0:
        raise Refusal(f"the field {field.spelling}")
    return int(bits // 8)


def _declared(type_: Type) -> list[Cursor]:
    """libclang shows what a template's instance declares only in the template."""
    record = type_.get_declaration()
    pattern = cindex.conf.lib.clang_getSpecializedCursorTemplate(record)
    return [*record.get_children(), *(() if pattern is None else pattern.get_children())]


def constructors(type_: Type) -> list[Cursor]:
    """Those that are written out."""
    parts = _declared(type_) if kind(type_) == "RECORD" else []
    return [p for p in parts if 24 in (p._kind_id, _template_kind(p)) and not p.is_default_method()]


def members(type_: Type) -> list[tuple[int, Type, Cursor | None]]:
    """Each element or field, with its offset and its type."""
    if kind(type_) == "CONSTANTARRAY" and type_.element_count <= _MOST_ELEMENTS:
        element = type_.element_type.get_canonical()
        return [(i * element.get_size(), element, None) for i in range(type_.element_count)]
    if kind(type_) != "RECORD":
        raise Refusal(f"filling or copying a whole {type_.spelling}")
    for part in _declared(type_):
        copies = part.is_copy_constructor() or part.is_copy_assignment_operator_method()
        is_special = copies or kind(part) == "DESTRUCTOR" or part.is_virtual_method()
        if kind(part) == "CXX_BASE_SPECIFIER" or (is_special and not part.is_default_method()):
            what = kind(part).lower().replace("_", " ").removeprefix("cxx ")
            raise Refusal(f"the {'copying ' * copies}{what} of {type_.spelling}")
    fields = list(type_.get_fields())
    if any(field.is_bitfield() for field in fields):
        raise Refusal(f"the bit-field in {type_.spelling}")
    return [(field.get_field_offsetof() // 8, type_of(field), field) for field in fields]


def scalars(type_: Type, start: int = 0) -> list[tuple[int, str]]:
    """The offset and the type of each number in it."""
    if not is_aggregate(type_):
        return [(start, dtype_of(type_).replace("pred", "u8"))]
    return [one for offset, part, _ in members(type_) for one in scalars(part, start + offset)]


def changed_variables(node: Cursor) -> frozenset[int]:
    """Those that are used in another way than by a plain read."""
    if kind(node) == "DECL_REF_EXPR":
        return frozenset([key(node.referenced)] if node.referenced is not None else [])
    reads = kind(node) == "UNEXPOSED_EXPR" and not type_of(node).is_volatile_qualified()
    children = (c for c in node.get_children() if not (reads and kind(c) == "DECL_REF_EXPR"))
    return frozenset[int]().union(*map(changed_variables, children))
