"""`anygpu profile`: runs a program in this process, and reports where the device spent its time."""

import argparse
import json
import os
import runpy
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from anygpu import _core
from anygpu._cli.run import prepare, program_of
from anygpu._devices import say

Launch = dict[str, Any]
_DIGEST_LENGTH = len("_0123456789abcdef0123")


def _run_here(program: list[str], is_module: bool) -> None:
    sys.argv = program
    if is_module:
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(program[0], run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, str(Path(program[0]).resolve().parent))
        runpy.run_path(program[0], run_name="__main__")


def _layer(launch: Launch) -> str:
    """The origin without the jit(...) scopes, which every line would repeat."""
    return "/".join(part for part in launch["origin"].split("/") if not part.startswith("jit("))


def _nanoseconds(launches: list[Launch]) -> int:
    return max(1, sum(int(launch["end_ns"] - launch["start_ns"]) for launch in launches))


def _table(launches: list[Launch], ceilings: dict[str, float], rows: int) -> str:
    groups: dict[tuple[str, str], list[Launch]] = defaultdict(list)
    for launch in launches:
        groups[launch["kernel"], launch["origin"]].append(launch)
    total = _nanoseconds(launches)
    peak_flops, peak_bytes = ceilings["flops_per_second"] / 1e9, ceilings["bytes_per_second"] / 1e9
    lines = [
        f"{len(launches)} launches, {total / 1e6:.1f} ms on {_core.open_device()['name']}",
        f"measured ceilings: {peak_flops:.0f} GFLOP/s, {peak_bytes:.0f} GB/s",
        f"{'ms':>9} {'share':>6} {'calls':>6} {'GFLOP/s':>13} {'GB/s':>12}  kernel, layer",
    ]
    for group in sorted(groups.values(), key=_nanoseconds, reverse=True)[:rows]:
        time = _nanoseconds(group)
        flops, moved = (sum(launch[key] for launch in group) / time for key in ("flops", "bytes"))
        rate = f"{flops:.0f} {flops / peak_flops:4.0%}" if flops else ""
        lines.append(
            f"{time / 1e6:9.3f} {time / total:6.1%} {len(group):6} {rate:>13} "
            f"{moved:7.0f} {moved / peak_bytes:4.0%}  "
            f"{group[0]['kernel'][:-_DIGEST_LENGTH]}, {_layer(group[0])}"
        )
    return "\n".join(lines)


def _trace(launches: list[Launch]) -> dict[str, Any]:
    """Chrome's trace format, which Perfetto opens."""
    origin = launches[0]["start_ns"]
    events = [
        {
            "name": launch["kernel"][:-_DIGEST_LENGTH],
            "cat": launch["program"],
            "ph": "X",
            "pid": 0,
            "tid": 0,
            "ts": (launch["start_ns"] - origin) / 1000,
            "dur": _nanoseconds([launch]) / 1000,
            "args": {"layer": _layer(launch), "flops": launch["flops"], "bytes": launch["bytes"]},
        }
        for launch in launches
    ]
    return {"traceEvents": events}


def main(options: argparse.Namespace) -> int:
    program = program_of(options)
    trace = options.trace.resolve()
    if not trace.parent.is_dir():
        raise RuntimeError(f"there is no folder {trace.parent} for the trace")
    prepare(options)
    _core.take_times()
    os.environ.setdefault("ANYGPU_TUNE", "keep")
    try:
        _run_here(program, options.is_module)
    finally:
        if launches := _core.take_timed_launches():
            print(_table(launches, _core.ceilings(), options.rows), file=sys.stderr)
            trace.write_text(json.dumps(_trace(launches)))
            say(f"the trace is in {trace}; ui.perfetto.dev opens it")
        else:
            say("the program ran nothing on our device")
    return 0
