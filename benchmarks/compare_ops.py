"""Ranks PyTorch's ops by our time over the peer's, at large sizes and in awkward shapes.

With --untimed it ranks them by the bytes that they move, over those of their inputs and results.
Cases are taken in a seeded random order, so --seconds gives a sample. With --results, a run can be
resumed.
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
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anygpu
import torch
from anygpu._bench.agreement import distance
from op_cases import ENTRIES, SHAPES, Case, large_case

Report = dict[str, Any]
COUNTS = ["kernels_launched", "bytes_touched", "host_fallbacks"]
SECONDS_TIMED = 0.02
MOST_SECONDS_A_CASE = 20
MOST_COMPARED = 100_000
WORST_SHOWN = 40


def _finished(case: Case, device: str) -> list[Any]:
    results = case.run()
    getattr(torch, device).synchronize()
    return results


def _seconds(case: Case, device: str) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS_TIMED:
        start = time.perf_counter()
        _finished(case, device)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _numbers(results: list[Any]) -> list[Any]:
    """Positions are left out beside values, since either of two equal values may be taken."""
    values = [y for y in results if y.is_floating_point() or y.is_complex()] or results
    on_host = [y.cpu().resolve_conj().to_dense() for y in values]
    parts = [torch.view_as_real(y) if y.is_complex() else y for y in on_host]
    samples = [part.flatten()[:: 1 + part.numel() // MOST_COMPARED] for part in parts]
    return [sample.double().nan_to_num(0, 0, 0) for sample in samples]


@contextmanager
def _turn_to_time() -> Iterator[None]:
    """The wait does not count towards the case's limit."""
    left = signal.alarm(0)
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        signal.alarm(left)
        yield


def measure(case: Case, has_gradients: bool, peer: str, is_timed: bool = False) -> Report:
    ours = case.to("ocl", has_gradients)
    torch.ocl.synchronize()
    before = anygpu.stats()
    results = _finished(ours, "ocl")
    report: Report = {name: anygpu.stats()[name] - before[name] for name in COUNTS}
    report["bytes_needed"] = sum(x.numel() * x.itemsize for x in ours.inputs() + results)
    report["ratio"] = report["bytes_touched"] / report["bytes_needed"]
    if peer == "none":
        return report
    theirs = case.to(peer, has_gradients)
    report["difference"] = distance(_numbers(results), _numbers(_finished(theirs, peer)))
    if is_timed:
        with _turn_to_time():
            report["seconds"] = _seconds(ours, "ocl")
            report["ratio"] = report["seconds"] / _seconds(theirs, peer)
    return report


def _ranking(reports: list[Report]) -> str:
    ranked = sorted((r for r in reports if r.get("ratio")), key=lambda r: -r["ratio"])
    lines = ["| Op | Shape | Gradients | Ratio | Launches |", "|---|---|---|---|---|"]
    lines += [
        "| {op} | {shape} | {gradients} | {ratio:.2f} | {kernels_launched} |".format_map(report)
        for report in ranked[:WORST_SHOWN]
    ]
    mean = statistics.geometric_mean([r["ratio"] for r in ranked] or [1])
    failed = sum("error" in r for r in reports)
    summary = f"Geometric mean of {len(ranked)} cases: {mean:.2f}. {failed} failed."
    return "\n".join([*lines, "", f"{summary} Ours on {torch.ocl.get_device_name()}."])


@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)  # type: ignore[untyped-decorator]
def _work(cases: list[Report], end: float, options: argparse.Namespace) -> None:
    """Takes the cases that have no file yet. The alarm ends a process whose case stalls."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for named in itertools.takewhile(lambda _: time.time() < end, cases):
        path = options.results / "{op}.{shape}.{elements}.{gradients}.json".format_map(named)
        try:
            with path.open("x") as file:
                json.dump(named | {"error": "the process ended, or ran out of time"}, file)
        except FileExistsError:
            continue
        signal.alarm(MOST_SECONDS_A_CASE)
        report = {}
        try:
            if case := large_case(named["op"], named["shape"], named["elements"]):
                report = measure(case, named["gradients"] == "yes", options.peer, options.is_timed)
        except (RuntimeError, IndexError, ValueError) as error:
            report = {"error": str(error).partition("\n")[0]}
        path.write_text(json.dumps(named | report))
        if options.peer == "cuda":
            torch.cuda.synchronize()  # Ends the process if the peer now refuses all work.


def _work_in_processes(cases: list[Report], options: argparse.Namespace) -> None:
    end = time.time() + options.seconds

    def started() -> Any:
        process = multiprocessing.get_context("spawn").Process(
            None, _work, args=(cases, end, options)
        )
        process.start()
        return process

    workers = [started() for _ in range(options.jobs)]
    while workers:
        multiprocessing.connection.wait([worker.sentinel for worker in workers])
        ended = [worker for worker in workers if worker.exitcode is not None]
        workers = [worker for worker in workers if worker not in ended]
        workers += [
            started() for worker in ended if worker.exitcode and any(options.results.iterdir())
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="?", default=".*", help="a pattern for OpInfo's names")
    parser.add_argument("--peer", choices=["cuda", "cpu", "none"], default="cuda")
    parser.add_argument("--elements", type=int, nargs="+", default=[1 << 24])
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", default=SHAPES)
    parser.add_argument("--gradients", choices=["no", "yes"], nargs="+", default=["no", "yes"])
    parser.add_argument("--untimed", action="store_false", dest="is_timed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="one is timed at a time")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="begin no case later")
    parser.add_argument("--results", type=Path, help="a folder that keeps a report for each case")
    options = parser.parse_args()
    options.results = options.results or Path(tempfile.mkdtemp(prefix="anygpu-benchmarks-"))
    options.results.mkdir(parents=True, exist_ok=True)
    names = [name for name in ENTRIES if re.fullmatch(options.ops, name)]
    choices = itertools.product(names, options.shapes, options.elements, options.gradients)
    cases = [
        {"op": name, "shape": shape, "elements": elements, "gradients": gradients}
        for name, shape, elements, gradients in choices
        if gradients == "no" or ENTRIES[name].supports_autograd
    ]
    random.Random(0).shuffle(cases)
    _work_in_processes(cases, options)
    print(_ranking([json.loads(path.read_text()) for path in options.results.glob("*.json")]))


if __name__ == "__main__":
    main()
