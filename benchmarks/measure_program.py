"""Times a row of programs.py in this process: measure_program.py ROW DEVICE KIND SIZE FILE

The kind is "first" for the first calls, or "steady". The size is "real" or "small".
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import anygpu
import numpy as np
import torch
from programs import PROGRAMS, Call, Program
from turns import wait_for_turn

Report = dict[str, Any]
COMPARED_CALLS = 3
# A program that never settles is timed as it is, on fewer calls.
MOST_SECONDS_TO_SETTLE = 20
MOST_SECONDS_TIMED = 8
QUIET_SECONDS = 4  # Time for the shapes of a slow program to become hot.


def _timed(call: Call, number: int) -> tuple[Any, Report]:
    before, start = anygpu.stats(), time.perf_counter()
    result = call(number)
    seconds = time.perf_counter() - start
    counts = {name: count - before[name] for name, count in anygpu.stats().items()}
    return np.ravel(result)[:20000].tolist(), counts | {"seconds": seconds}


def _first(program: Program, device: str) -> Report:
    wait_for_turn()
    start = time.perf_counter()
    call = program.move_to(device)
    getattr(torch, device).synchronize()
    moving = time.perf_counter() - start
    results, calls = zip(*(_timed(call, number) for number in range(COMPARED_CALLS)), strict=True)
    return {"moving_seconds": moving, "results": results, "calls": calls}


def _settle(call: Call, number: int) -> int:
    """Calls until nothing has been compiled or built for a while. Gives the next number."""
    start = last_work = time.time()
    while time.time() < min(last_work + QUIET_SECONDS, start + MOST_SECONDS_TO_SETTLE):
        counts = _timed(call, number)[1]
        if counts["kernels_built"] or counts["programs_compiled"]:
            last_work = time.time()
        number += 1
    return number


def _steady(program: Program, device: str) -> Report:
    call, length_of = program.move_to(device), program.length_of
    results = [_timed(call, number)[0] for number in range(program.first_calls)]
    first = program.first_calls if length_of else _settle(call, program.first_calls)
    wait_for_turn()
    if device != "cpu":
        getattr(torch, device).reset_peak_memory_stats()
    calls: list[Report] = []
    start = time.time()
    for number in range(first, first + program.timed_calls):
        is_new = bool(length_of and length_of(number) not in map(length_of, range(number)))
        calls.append(_timed(call, number)[1] | {"is_new": is_new})
        if time.time() > start + MOST_SECONDS_TIMED:
            break
    peak = 0 if device == "cpu" else getattr(torch, device).max_memory_allocated()
    return {"results": results, "calls": calls, "peak_bytes": peak}


def main(row: str, device: str, kind: str, size: str, file: str) -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    program = PROGRAMS[row](lambda real, small: small if size == "small" else real)
    report = (_first if kind == "first" else _steady)(program, device)
    name = "the CPU" if device == "cpu" else getattr(torch, device).get_device_name()
    Path(file).write_text(json.dumps(report | {"device": name, "tolerance": program.tolerance}))


if __name__ == "__main__":
    main(*sys.argv[1:])
