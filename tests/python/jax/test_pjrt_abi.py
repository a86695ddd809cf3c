"""Holds our declaration of PJRT's interface against the header in TensorFlow's package."""

import importlib.util
import re
import subprocess
from pathlib import Path

import pytest

# Ours, and theirs. The arguments of calls are paired by name.
STRUCTS = {
    "NamedValue": "PJRT_NamedValue",
    "NamedFloat": "PJRT_NamedValue",
    "Program": "PJRT_Program",
    "ExecuteOptions": "PJRT_ExecuteOptions",
    "LogicalIds": "PJRT_LogicalDeviceIds",
    "ErrorTable": "PJRT_Error_FunctionTable",
    "MemoryTable": "PJRT_Memory_FunctionTable",
}
CONSTANTS = {
    "ErrorCode::InvalidArgument": "PJRT_Error_Code_INVALID_ARGUMENT",
    "ErrorCode::ResourceExhausted": "PJRT_Error_Code_RESOURCE_EXHAUSTED",
    "ErrorCode::Unimplemented": "PJRT_Error_Code_UNIMPLEMENTED",
    "ErrorCode::Internal": "PJRT_Error_Code_INTERNAL",
    "ValueKind::IntegerList": "PJRT_NamedValue_kInt64List",
    "ValueKind::Float": "PJRT_NamedValue_kFloat",
    "kMajorVersion": "PJRT_API_MAJOR",
    "kMinorVersion": "PJRT_API_MINOR",
}


def fields_of(dump):
    """The offsets and names of a record's innermost fields, from clang's dump of its layout."""
    rows = re.findall(r"^ +(\d+) \|( +).*?(\w*) *$", dump, re.MULTILINE)
    following = [len(indent) for _, indent, _ in rows[1:]] + [0]
    return [
        (int(offset), name)
        for (offset, indent, name), after in zip(rows, following, strict=True)
        if after <= len(indent)
    ]


def test_slots_constants_and_fields_lie_where_xla_has_them(root):
    tensorflow = importlib.util.find_spec("tensorflow")
    if tensorflow is None:
        pytest.skip("TensorFlow is not installed")
    ours = root / "src/frontends/xla/pjrt/abi.hpp"
    calls = re.findall(r"using (\w+) = A(?:ct|sk)<", ours.read_text())
    assert len(calls) > 70
    pairs = STRUCTS | {call: f"PJRT_{call}_Args" for call in calls}
    lines = [
        f'#include "{ours}"',
        '#include "xla/pjrt/c/pjrt_c_api.h"',
        "using namespace anygpu::pjrt::abi;",
    ]
    lines += [f"static_assert(int({a}) == int({b}));" for a, b in CONSTANTS.items()]
    lines += ["static_assert(sizeof(Api) == sizeof(PJRT_Api));"]
    lines += [
        f"static_assert(offsetof(Api, slots) + 8 * {c}::kSlot == offsetof(PJRT_Api, PJRT_{c}));"
        for c in calls
    ]
    for name in {*pairs, *pairs.values()}:
        lines.append(f"struct Of_{name} {{ {name} it; }}; static_assert(sizeof(Of_{name}) > 0);")
    include = Path(tensorflow.origin).with_name("include")
    clang = [
        "clang++-19",
        "-std=c++20",
        "-fsyntax-only",
        "-Xclang",
        "-fdump-record-layouts",
        "-x",
        "c++",
    ]
    dump = subprocess.check_output([*clang, "-I", include, "-"], input="\n".join(lines), text=True)
    layouts = {
        named[1]: fields_of(record)
        for record in dump.split("*** Dumping")
        if (named := re.search(r"\| struct Of_(\w+)", record))
    }
    for our_name, their_name in pairs.items():
        our_fields, their_fields = layouts[our_name], layouts[their_name]
        offsets = sorted({offset for offset, _ in their_fields})
        assert [offset for offset, _ in our_fields] == offsets[: len(our_fields)], our_name
        for field in our_fields:
            is_their_name = field[1] in [name for _, name in their_fields]
            assert field in their_fields or not is_their_name, (our_name, field)
