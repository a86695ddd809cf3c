"""Times whole programs, and their first calls, beside eager PyTorch on another device.

Rows are those of programs.py. With --results, a run can be resumed.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from anygpu._bench.agreement import distance
from programs import PROGRAMS
from turns import Results, Settings, Task, caches_in

Report = dict[str, Any]
FIRST_ROWS = ["yolo_predict", "sd15_unet_f16", "efficientnet_b0", "bert_ragged"]
ROWS = list(PROGRAMS)
FIRST_SIDES = ["cold", "peer_first", "second"]
COUNTS = {
    "Compiles": "programs_compiled",
    "Builds": "kernels_built",
    "Launches": "kernels_launched",
    "Ops on the CPU": "host_fallbacks",
}


class ProgramResults(Results):
    def __init__(self, folder: Path, peer: str, size: str) -> None:
        super().__init__(folder)
        self._peer, self._size = peer, size

    def cache(self, row: str) -> Path:
        return self.folder / f"{row}.cache"

    def command(self, task: Task) -> tuple[list[str], Settings]:
        (row,), side = task.rows, task.side
        defaults = {"OMP_NUM_THREADS": "2", "YOLO_OFFLINE": "true"}
        # A first call is timed as users get it, where generic kernels may stand in.
        defaults |= {} if side in FIRST_SIDES else {"ANYGPU_TUNE": "off"}
        # Many warm up at once.
        defaults |= {"ANYGPU_BUILDERS": "3"} if side == "ours" and (os.cpu_count() or 1) > 2 else {}
        settings = {name: value for name, value in defaults.items() if name not in os.environ}
        if is_peer := side.startswith("peer"):
            settings |= {"ANYGPU_DEVICE": "none"}
        else:
            settings |= {"_ANYGPU_TORCH": "1"}
            if side != "ours" or self.cache(row).exists():
                settings |= caches_in(self.cache(row))
        words = [
            row,
            self._peer if is_peer else "ocl",
            "first" if side in FIRST_SIDES else "steady",
        ]
        return ["measure_program.py", *words, self._size, str(self.path(row, side))], settings


def _verdict(ours: Report, theirs: Report) -> str:
    got, expected = ours["results"], theirs["results"]
    if list(map(len, got)) != list(map(len, expected)):
        return "other sizes WRONG"
    error = distance(got, expected)
    is_right = error <= ours["tolerance"] and all(c["kernels_launched"] for c in ours["calls"])
    return f"{error:.0e}" + ("" if is_right else " WRONG")


def _steady_lines(row: str, ours: Report, theirs: Report) -> list[list[str]]:
    """Means over the same calls on both sides. A median would hide the calls that compile."""
    pairs = list(zip(ours["calls"], theirs["calls"], strict=False))
    groups = {f"`{row}`": pairs}
    if 0 < len(new := [pair for pair in pairs if pair[0]["is_new"]]) < len(pairs):
        groups["The same, new lengths only"] = new
    lines = []
    for name, group in groups.items():
        mine, peers = ([1000 * pair[side]["seconds"] for pair in group] for side in (0, 1))
        cells = [name, str(len(group))]
        cells += [
            f"{statistics.mean(ms):.4g} ({min(ms):.4g} to {max(ms):.4g})" for ms in (mine, peers)
        ]
        cells += [f"{sum(mine) / sum(peers):.2f}"]
        cells += [f"{statistics.mean(c[key] for c, _ in group):.4g}" for key in COUNTS.values()]
        cells += [", ".join(str(one["peak_bytes"] >> 20) for one in (ours, theirs))]
        lines.append([*cells, _verdict(ours, theirs)])
    return lines


def _first_line(row: str, cold: Report, theirs: Report, second: Report) -> list[str]:
    cells = [f"`{row}`"]
    for report in (cold, second, theirs):
        first, *later = (call["seconds"] for call in report["calls"])
        cells += [f"{first:.1f} ({report['moving_seconds']:.1f}, {sum(later):.1f})"]
    cells += [", ".join(str(one["calls"][0]["kernels_built"]) for one in (cold, second))]
    return [*cells, ", ".join(_verdict(one, theirs) for one in (cold, second))]


def _print_table(headings: list[str], lines: list[list[str]]) -> None:
    if lines:
        rows = [headings, ["---"] * len(headings), *lines]
        print(*(f"| {' | '.join(cells)} |" for cells in rows), "", sep="\n", flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}")
    parser.add_argument("--peer", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--only", choices=["first", "steady"], help="leave the other table out")
    parser.add_argument("--small", action="store_true", help="small models, to rehearse")
    jobs = (os.cpu_count() or 1) * 3 // 2
    parser.add_argument("--jobs", type=int, default=jobs, help="processes that get ready at once")
    parser.add_argument("--seconds", type=float, help="stop then, and print the finished rows")
    parser.add_argument("--results", type=Path, help="a folder that keeps the results")
    return parser


def main() -> int:
    options = (parser := _parser()).parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(unknown)}")
    folder = options.results or Path(tempfile.mkdtemp(prefix="anygpu-benchmarks-"))
    folder.mkdir(parents=True, exist_ok=True)
    results = ProgramResults(folder.resolve(), options.peer, "small" if options.small else "real")
    firsts = [] if options.only == "steady" else options.rows or FIRST_ROWS
    steadies = [] if options.only == "first" else options.rows or ROWS
    for row in firsts:
        if not results.read(row, "cold"):
            shutil.rmtree(results.cache(row), ignore_errors=True)
            results.path(row, "second").unlink(missing_ok=True)

    start, limit = time.time(), options.seconds
    tasks = [Task([row], side) for side in FIRST_SIDES for row in firsts]
    results.measure(tasks, options.jobs, limit and limit / (2 if steadies else 1))
    tasks = [Task([row], side) for row in steadies for side in ("ours", "peer")]
    results.measure(tasks, options.jobs, limit and start + limit - time.time())

    def finished(rows: list[str], sides: list[str]) -> dict[str, list[Report]]:
        found = {row: [one for side in sides if (one := results.read(row, side))] for row in rows}
        return {row: reports for row, reports in found.items() if len(reports) == len(sides)}

    first, steady = finished(firsts, FIRST_SIDES), finished(steadies, ["ours", "peer"])
    first_lines = [_first_line(row, *reports) for row, reports in first.items()]
    lines = [line for row, reports in steady.items() for line in _steady_lines(row, *reports)]
    headings = ["Row", "Calls", "Ours, ms", "Peer", "Ratio", *COUNTS, "Peak MiB: ours, peer"]
    _print_table([*headings, "Difference"], lines)
    headings = ["First call, s (moving the model, the next two calls)", "Empty cache"]
    _print_table([*headings, "Second start", "Peer", "Builds", "Difference"], first_lines)
    for ours, theirs, *_ in [*steady.values(), *first.values()][:1]:
        print(f"Ours on {ours['device']}; {options.peer} on {theirs['device']}.")
    is_complete = (len(first), len(steady)) == (len(firsts), len(steadies))
    return 0 if is_complete and not any("WRONG" in line[-1] for line in lines + first_lines) else 1


if __name__ == "__main__":
    sys.exit(main())
