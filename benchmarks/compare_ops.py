"""Ranks PyTorch's ops by our time over the peer's, at large sizes and in awkward shapes.

With --peer none it ranks them by the bytes that they move, over those of their inputs and results.
Cases are taken in a seeded random order, each op once before any twice, so --seconds gives a
sample. With --results, a run can be resumed.
"""

import argparse
import fcntl
import itertools
import json
import multiprocessing.connection
import os
import random
import re
import signal
import statistics
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import anygpu
import numpy as np
import torch
from anygpu import _core
from anygpu._bench.agreement import distance
from op_cases import ENTRIES, SHAPES, Case, large_case

Report = dict[str, Any]
Prepared = tuple[Report, Case, Report]
COUNTS = ["kernels_launched", "bytes_touched", "host_fallbacks"]
SECONDS_TIMED = 0.005
SECONDS_TIMED_ONCE = 0.4
CALLS_TO_BE_HOT = 17
MOST_SECONDS_A_CASE = 15
MOST_BYTES_PREPARED = 3 << 30
MOST_COMPARED = 1000
WORST_SHOWN = 40
_WAITING, _RUNNING = '{{"waits in": {}}}', '{{"runs in": {}}}'


def _finished(case: Case, device: str) -> list[Any]:
    results = case.run()
    getattr(torch, device).synchronize()
    return results


def _numbers(results: list[Any], most: int) -> list[Any]:
    """Positions are left out beside values, since either of two equal values may be taken."""
    values = [y for y in results if y.is_floating_point() or y.is_complex()] or results
    on_host = [y.cpu().resolve_conj().to_dense() for y in values]
    parts = [torch.view_as_real(y) if y.is_complex() else y for y in on_host]
    arrays = [(x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True) for x in parts]
    samples = [array.flat[:: 1 + array.size // most] for array in arrays]
    return [np.nan_to_num(one.astype(float), posinf=0, neginf=0).tolist() for one in samples]


def count(moved: Case, device: str, most: int = MOST_COMPARED) -> Report:
    """One run's counts, and a sample of its results."""
    getattr(torch, device).synchronize()
    before = anygpu.stats()
    results = _finished(moved, device)
    report: Report = {name: anygpu.stats()[name] - before[name] for name in COUNTS}
    report["inputs"] = [list(x.shape) for x in moved.inputs()]
    report["bytes_needed"] = sum(x.numel() * x.itemsize for x in moved.inputs() + results)
    return report | {"numbers": _numbers(results, most)}


def _seconds(moved: Case, device: str) -> float:
    """A call that compiles does not use up the time."""
    times: list[float] = []
    while len(times) * min(times, default=0) < (
        SECONDS_TIMED if len(times) >= 3 else SECONDS_TIMED_ONCE
    ):
        start = time.perf_counter()
        _finished(moved, device)
        times.append(time.perf_counter() - start)
    return min(times)


def _warm_up(moved: Case, device: str) -> None:
    """Until the shape is hot. Before that it may run on the plan of an earlier case."""
    start = time.perf_counter()
    for _ in range(CALLS_TO_BE_HOT if device == "ocl" else 1):
        _finished(moved, device)
        if time.perf_counter() > start + SECONDS_TIMED_ONCE:
            break


def _kernel_seconds(moved: Case) -> dict[str, float]:
    _core.start_timing()
    _finished(moved, "ocl")
    seconds: dict[str, float] = defaultdict(float)
    for launch in _core.stop_timing():
        seconds[launch["kernel"]] += (launch["end_ns"] - launch["start_ns"]) / 1e9
    return seconds


@contextmanager
def _locked(path: Path, mode: int) -> Iterator[None]:
    with path.open("a") as lock:
        fcntl.flock(lock, mode)
        yield


class Card:
    """Processes prepare cases together, and then time them one after the other. A card that two
    processes use switches between them, which takes longer than most ops."""

    def __init__(self, folder: Path) -> None:
        self._use, self._queue = folder / "use.lock", folder / "queue.lock"

    def is_awaited(self) -> bool:
        with suppress(BlockingIOError), _locked(self._queue, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
        return True

    @contextmanager
    def shared(self) -> Iterator[None]:
        with _locked(self._queue, fcntl.LOCK_EX):
            pass
        with _locked(self._use, fcntl.LOCK_SH):
            yield

    @contextmanager
    def alone(self) -> Iterator[None]:
        with _locked(self._queue, fcntl.LOCK_SH), _locked(self._use, fcntl.LOCK_EX):
            yield


class Side:
    """All cases on one device. Each leaves a file."""

    def __init__(self, folder: Path, device: str, is_timed: bool) -> None:
        self.device, self.is_timed, self.folder = device, is_timed, folder / device
        self.folder.mkdir(parents=True, exist_ok=True)
        self._card = Card(folder)

    def path(self, named: Report) -> Path:
        return self.folder / "{op}.{shape}.{elements}.{gradients}.json".format_map(named)

    def read(self, named: Report) -> Report:
        path = self.path(named)
        return dict(json.loads(path.read_text() or "{}")) if path.exists() else {}

    @contextmanager
    def _reporting(self, named: Report, report: Report) -> Iterator[None]:
        """The alarm ends a process whose case stalls."""
        self.path(named).write_text(_RUNNING.format(os.getpid()))
        signal.alarm(MOST_SECONDS_A_CASE)
        try:
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                yield
        except (RuntimeError, IndexError, ValueError) as error:
            report["error"] = str(error).partition("\n")[0]
        self.path(named).write_text(json.dumps(report))
        getattr(torch, self.device).synchronize()  # Raises if it now refuses all work.
        signal.alarm(0)

    def _prepared(self, named: Report) -> list[Prepared]:
        report: Report = {}
        with self._card.shared(), self._reporting(named, report):
            if case := large_case(named["op"], named["shape"], named["elements"]):
                moved = case.to(self.device, named["gradients"] == "yes")
                report |= count(moved, self.device)
                if self.is_timed:
                    _warm_up(moved, self.device)
        if not self.is_timed or "numbers" not in report:
            return []
        self.path(named).write_text(_WAITING.format(os.getpid()))
        return [(named, moved, report)]

    def _marked(self, mark: str) -> list[Path]:
        paths = self.folder.iterdir()
        return [p for p in paths if p.stat().st_size == len(mark) and p.read_text() == mark]

    def settle_cases_of(self, process: Any) -> None:
        """Frees those that it had prepared and not timed, and blames the one that it ended in."""
        for path in self._marked(_WAITING.format(process.pid)):
            path.unlink()
        is_late = process.exitcode == -signal.SIGALRM
        why = "it ran out of time" if is_late else f"it CRASHED with status {process.exitcode}"
        for path in self._marked(_RUNNING.format(process.pid)):
            path.write_text(json.dumps({"error": why}))

    def _time(self, prepared: list[Prepared]) -> None:
        with self._card.alone():
            while prepared:
                named, moved, report = prepared.pop()
                with self._reporting(named, report):
                    report["seconds"] = _seconds(moved, self.device)
                    report["kernels"] = _kernel_seconds(moved) if self.device == "ocl" else {}
            if self.device != "cpu":
                getattr(torch, self.device).empty_cache()

    def _work(self, cases: list[Report], end: float) -> None:
        """Takes the cases that have no file yet."""
        torch.set_num_threads(1)
        warnings.simplefilter("ignore")
        prepared: list[Prepared] = []
        for named in itertools.takewhile(lambda _: time.time() < end, cases):
            held = sum(report["bytes_needed"] for *_, report in prepared)
            if prepared and (held > MOST_BYTES_PREPARED or self._card.is_awaited()):
                self._time(prepared)
            with suppress(FileExistsError):
                self.path(named).touch(exist_ok=False)
                prepared += self._prepared(named)
        self._time(prepared)

    def start(self, cases: list[Report], end: float) -> Any:
        """PyTorch has one accelerator in a process."""
        with mock.patch.dict(os.environ, {} if self.device == "ocl" else {"ANYGPU_DEVICE": "none"}):
            process = multiprocessing.get_context("spawn").Process(
                target=self._work, args=(cases, end)
            )
            process.start()
        return process


def _measure(sides: list[Side], cases: list[Report], end: float) -> None:
    """With a process for each side in the list. One that fails is followed by another."""
    workers = {side.start(cases, end): side for side in sides}
    while workers:
        multiprocessing.connection.wait([worker.sentinel for worker in workers])
        for worker in [one for one in workers if one.exitcode is not None]:
            side = workers.pop(worker)
            side.settle_cases_of(worker)
            is_left = time.time() < end and not all(side.path(one).exists() for one in cases)
            if worker.exitcode and is_left and any(side.folder.iterdir()):
                workers[side.start(cases, end)] = side


def _ranking(reports: list[Report], failed: list[str]) -> str:
    ranked = sorted((r for r in reports if r["ratio"]), key=lambda r: -r["ratio"])
    lines = ["| Op | Shape | Gradients | Ratio | Launches | Difference |", "|---" * 6 + "|"]
    row = "| {op} | {shape} | {gradients} | {ratio:.2f} | {kernels_launched} | {difference:.0e} |"
    lines += map(row.format_map, ranked[:WORST_SHOWN])
    mean = statistics.geometric_mean([r["ratio"] for r in ranked] or [1])
    summary = f"Geometric mean of {len(ranked)} cases: {mean:.2f}. Ours failed {len(failed)}"
    return "\n".join([*lines, "", f"{summary} on {torch.ocl.get_device_name()}.", *failed])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="?", default=".*", help="a pattern for OpInfo's names")
    parser.add_argument("--peer", choices=["cuda", "cpu", "none"], default="cuda")
    parser.add_argument("--elements", type=int, nargs="+", default=[1 << 24])
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", default=SHAPES)
    parser.add_argument("--gradients", choices=["no", "yes"], nargs="+", default=["no", "yes"])
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="one is timed at a time")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="no case starts later")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, help="a folder that keeps a report for each case")
    return parser


def main() -> None:
    options = _parser().parse_args()
    os.environ |= {"_ANYGPU_TORCH": "1", "ANYGPU_TUNE": os.environ.get("ANYGPU_TUNE", "off")}
    # Fresh pages for each large tensor would take most of the time.
    os.environ |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 31)}
    folder = options.results or Path(tempfile.mkdtemp(prefix="anygpu-benchmarks-"))
    names = [name for name in ENTRIES if re.fullmatch(options.ops, name)]
    choices = itertools.product(names, options.shapes, options.elements, options.gradients)
    cases = [
        {"op": name, "shape": shape, "elements": elements, "gradients": gradients}
        for name, shape, elements, gradients in choices
        if gradients == "no" or ENTRIES[name].supports_autograd
    ]
    random.Random(options.seed).shuffle(cases)
    turns = {name: itertools.count() for name in names}
    cases.sort(key=lambda one: next(turns[one["op"]]))
    is_timed = options.peer != "none"
    ours = Side(folder, "ocl", is_timed)
    peer = Side(folder, options.peer, True) if is_timed else ours
    # Our side has kernels to build.
    sides = [peer if job % 5 in (1, 3) else ours for job in range(max(options.jobs, 2))]
    _measure(sides, cases, time.time() + options.seconds)

    reports = []
    for named in cases:
        mine, theirs = ours.read(named), peer.read(named)
        if not all(("seconds" if is_timed else "numbers") in one for one in (mine, theirs)):
            continue
        both = mine["numbers"], theirs["numbers"]
        are_alike = list(map(len, both[0])) == list(map(len, both[1]))
        ratio = (
            mine["seconds"] / theirs["seconds"]
            if is_timed
            else mine["bytes_touched"] / mine["bytes_needed"]
        )
        reports.append(
            named
            | mine
            | {"ratio": ratio, "difference": distance(*both) if are_alike else float("inf")}
        )
    errors = [(named, ours.read(named).get("error")) for named in cases]
    print(_ranking(reports, [f"{one['op']}, {one['shape']}: {why}" for one, why in errors if why]))


if __name__ == "__main__":
    main()
