"""Runs kernels of public projects on anygpu and under CuPy, and compares results and times.

FOLDER holds clones of the projects that cuda_cases.py lists. Both sides get each file without its
host code and its #include lines, and are timed by the device's own clock.
"""

import argparse
import os
import re
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ["_ANYGPU_TORCH"] = "1"

import numpy as np
import torch
from anygpu import _core
from anygpu._bench.agreement import distance
from anygpu.cuda import CompileException, RawKernel
from cuda_cases import PROJECTS, Case, cases

TIMED_CALLS, TOLERANCE = 5, 1e-5
# What the projects' headers and C's own would give.
PREAMBLE = """
#define BLOCK 512
#define POLYBENCH_LOOP_BOUND(fixed, given) given
#ifndef FLT_MAX
#define FLT_MAX 3.402823466e38f
#endif
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
"""
GROUPS = "#include <cooperative_groups.h>\n#include <cooperative_groups/reduce.h>"
Run = tuple[list[Any], Callable[[], float]]
"""The arrays after one launch, and what times another in microseconds, right after a like one."""


def device_code(file: Path, kernel: str) -> str:
    """The directives, the types and the device's functions, and of the kernels only one."""
    rest = re.sub(r"//.*|/\*[\s\S]*?\*/", "", file.read_text(errors="replace")) + "\n"
    rest = re.sub(r'(?m)^\s*(#\s*include.*|extern "C" \{[^}]*\})', "", rest)
    kept, start, depth = [], 0, 0
    for token in re.finditer(r"(?m)^\s*#(.*\\\n)*.*\n|[{};]", rest):
        depth += (token[0] == "{") - (token[0] == "}")
        part = rest[start : token.end()]
        is_type = re.match(r"\s*(template\s*<.*>\s*)?(typedef|struct|namespace|using)", part)
        if depth > 0 or (is_type and token[0] != ";"):
            continue
        start, head = token.end(), part.partition("{")[0]
        is_kernel = "__global__" in head and re.search(rf"\b{kernel}\b", head)
        if "#" in token[0] or is_type or is_kernel or "__device__" in head:
            kept.append(part)
    return "\n".join(kept)


def on_ours(kernel: RawKernel, case: Case) -> Run:
    given = [torch.tensor(x).to("ocl") if isinstance(x, np.ndarray) else x for x in case.arguments]
    launch = partial(kernel, case.grid, case.block, given, shared_mem=case.shared_bytes)

    def timed() -> float:
        _core.take_timed_launches()
        launch()
        launch()
        torch.ocl.synchronize()
        times = [one["end_ns"] - one["start_ns"] for one in _core.take_timed_launches()]
        return float(sum(times[len(times) // 2 :])) / 1000

    launch()
    return [x.cpu().numpy() for x in given if torch.is_tensor(x)], timed


def on_cuda(source: str, case: Case) -> Run:
    import cupy

    module = cupy.RawModule(code=source, options=("-std=c++17",), name_expressions=[case.name])
    convert: dict[type, Any] = {int: np.int32, float: np.float32, np.ndarray: cupy.array}
    given = tuple(convert.get(type(x), type(x))(x) for x in case.arguments)
    kernel = module.get_function(case.name)
    launch = partial(kernel, case.grid, case.block, given, shared_mem=case.shared_bytes)
    busy, start, end = cupy.zeros(1 << 28, "f"), cupy.cuda.Event(), cupy.cuda.Event()

    def timed() -> float:
        busy.fill(1)  # Meanwhile the host queues the rest.
        launch()
        start.record()
        launch()
        end.record()
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end)) * 1000

    launch()
    return [x.get() for x in given if isinstance(x, cupy.ndarray)], timed


def read(folder: Path, case: Case) -> RawKernel:
    parts = [device_code(folder / file, case.name.partition("<")[0]) for file in case.files]
    has_groups = "cooperative_groups" in parts[-1] or "cg::" in parts[-1]
    return RawKernel("\n".join([GROUPS * has_groups, PREAMBLE, *parts]), case.name)


def difference(ours: Run, theirs: Run) -> float:
    pairs = zip(ours[0], theirs[0], strict=True)
    return max(0 if np.array_equal(a, b) else distance([a], [b]) for a, b in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=str(PROJECTS))
    parser.add_argument("folder", type=Path)
    parser.add_argument("only", nargs="?", default="", help="a pattern of kernels' names")
    parser.add_argument("--shrink", type=int, default=1, help="divides the sizes, to rehearse")
    parser.add_argument("--peer", choices=["cuda", "none"], default="cuda")
    options = parser.parse_args()
    print(f"On {torch.ocl.get_device_name()}:\n")
    print("| Project | Kernel | Ours, us | CUDA | Ratio | Difference |\n" + "|---" * 6 + "|")
    _core.take_times()
    ratios = []
    for case in (one for one in cases(options.shrink) if re.search(options.only, one.name)):
        try:
            runs = [on_ours(kernel := read(options.folder, case), case)]
        except CompileException as refusal:
            print(f"| | {case.name} | refused: {refusal} |")
            continue
        runs += [on_cuda(kernel.code, case)] if options.peer == "cuda" else []
        times = [min(timed() for _ in range(TIMED_CALLS)) for _, timed in runs]
        cells = [f"{one:.0f}" for one in times]
        if runs[1:]:
            ratios.append(times[0] / times[1])
            error = difference(*runs)
            cells += [
                f"{ratios[-1]:.2f}",
                f"{error:.0e}" + ("" if error <= TOLERANCE else " WRONG"),
            ]
        project = case.files[0].partition("/")[0]
        print("|", " | ".join([project, case.name, *cells]), "|", flush=True)
    if ratios:
        print(f"\nThe geometric mean of {len(ratios)} is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
