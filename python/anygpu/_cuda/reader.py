"""A process of its own, since a C++ parser can be made to run for ever, or out of stack. It takes
a request on its input, and prints a kernel's code and parameters, or what stands in the way."""

import contextlib
import copy
import json
import sys
from pathlib import Path
from typing import Any

from clang import cindex

from anygpu._cuda import syntax
from anygpu._cuda.functions import Changed, Functions
from anygpu._cuda.steps import MOST_NESTED, Steps
from anygpu._cuda.syntax import Cursor, kind, type_of

_SOURCE, _INCLUDES = "kernel.cu", "/anygpu/include"
# The prelude has what we offer of these.
_HEADERS = """algorithm assert.h cassert cfloat climits cmath cooperative_groups.h
cooperative_groups/reduce.h cstddef cstdint cstdio cstdlib cstring cuda.h cuda_bf16.h cuda_fp16.h
cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h float.h hip/hip_bf16.h hip/hip_fp16.h
hip/hip_runtime.h limits limits.h math.h math_constants.h stddef.h stdint.h stdio.h stdlib.h
string.h type_traits vector_types.h"""


def _at(location: Any, source: str, message: str) -> str:
    if location.file is None or location.file.name != _SOURCE:
        return f"{location.file}, line {location.line}: {message}"
    shown = "".join(source.split("\n")[location.line - 1 : location.line])
    return f"line {location.line}: {message}\n    {shown.strip()[:200]}"


def _parameter(steps: Steps, declaration: Cursor, memory: int) -> list[Any]:
    """The fields of launch.Parameter."""
    is_pointer = syntax.is_pointer(declaration)
    type_ = type_of(declaration).get_pointee() if is_pointer else type_of(declaration)
    if syntax.is_reference(type_):
        raise syntax.Refusal("a reference as a kernel's parameter")
    is_number = not syntax.is_aggregate(type_) and kind(type_) != "VOID"
    dtype = syntax.dtype_of(type_) if is_number else syntax.half_in(type_)
    is_const = type_.is_const_qualified()
    layout = [declaration.spelling, dtype, type_.get_size(), max(type_.get_align(), 1), is_pointer]
    return [*layout, is_const or not is_pointer, memory in steps.loaded, memory in steps.stored]


def read(source: str, name: str, options: list[str]) -> dict[str, Any]:
    prelude = str(Path(__file__).with_name("prelude.cuh"))
    flags = ["-xc++", "-std=c++17", "--target=nvptx64-nvidia-cuda", "-nostdinc", "-w"]
    flags += ["-Wno-c++11-narrowing", "-Wno-register", f"-fbracket-depth={MOST_NESTED}"]
    flags += ["-Xclang", "-fnative-half-arguments-and-returns"]
    files = [(f"{_INCLUDES}/{header}", " ") for header in _HEADERS.split()]
    files.append((_SOURCE, f"{source}\n\nstatic const auto __anygpu_kernel = {name};\n"))
    unit = cindex.Index.create().parse(
        _SOURCE, [*flags, f"-I{_INCLUDES}", "-include", prelude, *options], files
    )
    for error in unit.diagnostics:
        if error.location.line == source.count("\n") + 3:
            return {"error": f"the source has no kernel {name}: {error.spelling}"}
        return {"error": _at(error.location, source, error.spelling)}
    *_, last = unit.cursor.get_children()
    names = (one for one in last.walk_preorder() if kind(one) == "DECL_REF_EXPR")
    kernel = next((one.referenced.get_definition() for one in names), None)
    if kernel is None or syntax.annotation(kernel) != "global":
        return {"error": f"{name} is no __global__ function with a body"}
    pointers: dict[int, Any] = {}
    statics: dict[int, Cursor] = {}
    changed: Changed = {}
    while True:
        before, known = copy.deepcopy(pointers), list(statics.values())
        writer = Functions(steps := Steps(pointers), statics, changed)
        declared = list(kernel.get_arguments())
        tensors = [steps.memory("tensor", number) for number in range(len(declared))]
        try:
            for variable in known:
                writer.static(variable)
            values = [
                writer.read(at.place(not syntax.is_pointer(one)), type_of(one))
                for one, at in zip(declared, tensors, strict=True)
            ]
            writer.inline(kernel, values, writer.this)
            parameters = [_parameter(steps, one, number) for number, one in enumerate(declared)]
        except (syntax.Refusal, RecursionError) as refusal:
            what = "nesting this deep" if isinstance(refusal, RecursionError) else refusal
            where = (writer.statement_now or kernel).location
            return {"error": _at(where, source, f"{what} is not supported")}
        variables = [held for memory, held in pointers.items() if memory >= len(declared)]
        if len(statics) > len(known):
            pointers.clear()  # The memories will have other numbers.
        elif before == pointers or not any(any(held.values()) for held in variables):
            return {"code": steps.text(), "parameters": parameters}


if __name__ == "__main__":
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    sys.setrecursionlimit(3000)
    print(json.dumps(read(*json.load(sys.stdin))))
