"""Ranks PyTorch's ops by our time over the peer's, at large sizes and in awkward shapes.

With --untimed it ranks them by the bytes that they move, over those of their inputs and results.
Each case is also printed as a line of JSON.
"""

import argparse
import itertools
import json
import re
import statistics
import time
import warnings
from typing import Any

import anygpu
import torch
from anygpu._bench.agreement import distance
from op_cases import ENTRIES, SHAPES, Case, large_case

Report = dict[str, Any]
COUNTS = ["kernels_launched", "bytes_touched", "host_fallbacks"]
SECONDS_TIMED = 0.02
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
    return [part.double().nan_to_num(0, 0, 0) for part in parts]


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
        report["ratio"] = _seconds(ours, "ocl") / _seconds(theirs, peer)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="?", default=".*", help="a pattern for OpInfo's names")
    parser.add_argument("--peer", choices=["cuda", "cpu", "none"], default="cuda")
    parser.add_argument("--elements", type=int, nargs="+", default=[1 << 24])
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", default=SHAPES)
    parser.add_argument("--gradients", choices=["no", "yes"], nargs="+", default=["no", "yes"])
    parser.add_argument("--untimed", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    reports = []
    names = [name for name in ENTRIES if re.fullmatch(options.ops, name)]
    for name, shape, elements in itertools.product(names, options.shapes, options.elements):
        case = large_case(name, shape, elements)
        for gradients in options.gradients:
            if case is None or (gradients == "yes" and not case.entry.supports_autograd):
                continue
            report: Report = {
                "op": name,
                "shape": shape,
                "elements": elements,
                "gradients": gradients,
            }
            try:
                report |= measure(case, gradients == "yes", options.peer, not options.untimed)
            except (RuntimeError, IndexError, ValueError) as error:
                report["error"] = str(error).partition("\n")[0]
            reports.append(report)
            print(json.dumps(report), flush=True)
    print(_ranking(reports))


if __name__ == "__main__":
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        main()
