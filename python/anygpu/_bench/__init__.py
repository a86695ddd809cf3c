"""`anygpu bench`: times a model through its framework's ordinary calls, and checks it."""

import argparse
import dataclasses
import importlib
import json
import math
import os
import time
from collections.abc import Callable
from typing import Any

from anygpu import _core
from anygpu._bench.agreement import Agreement


@dataclasses.dataclass(frozen=True)
class Subject:
    device: str
    step: Callable[[], Any]
    """One batch, from the host and back."""
    check: Callable[[], dict[str, Agreement]]
    """Before any step."""


def _time(subject: Subject, batches: int, batch_size: int) -> dict[str, float]:
    start = time.perf_counter()
    subject.step()
    first = time.perf_counter() - start
    subject.step()
    launched = _core.stats()["kernels_launched"]
    start = time.perf_counter()
    for _ in range(batches):
        subject.step()
    seconds = time.perf_counter() - start
    return {
        "first_batch_seconds": first,
        "seconds_per_batch": seconds / batches,
        "examples_per_second": batches * batch_size / seconds,
        "launches_per_batch": (_core.stats()["kernels_launched"] - launched) / batches,
    }


def _print(report: dict[str, Any]) -> None:
    work = "training" if report["train"] else "inference"
    print(f"{report['model']} {work} on {report['device']}")
    print(f"  {report['examples']} examples in batches of {report['batch_size']}")
    print(f"  first batch, with compiling: {report['first_batch_seconds']:.2f} s")
    print(
        f"  {report['seconds_per_batch'] * 1000:.2f} ms a batch, "
        f"{report['examples_per_second']:.1f} examples a second"
    )
    for name, errors in report["errors"].items():
        line = f"  {name}: relative error {errors['from_cpu']:.1e} from the CPU's"
        if errors["from_float64"] is not None:
            line += (
                f"; {errors['from_float64']:.1e} from float64, "
                f"where the CPU has {errors['cpu_from_float64']:.1e}"
            )
        print(line)
    verdicts = {True: "PASS", False: "FAIL", None: "not checked"}
    print("  correctness:", verdicts[report["correct"]])


def main(options: argparse.Namespace) -> int:
    # Neither a stand-in's kernels nor the tuner's pauses are to be timed.
    os.environ.setdefault("ANYGPU_TUNE", "keep")
    subject: Subject = importlib.import_module(f"{__name__}.{options.framework}").subject(options)
    agreements = subject.check()
    batches = math.ceil(options.examples / options.batch_size)
    report = {
        "model": options.model,
        "device": subject.device,
        "train": options.train,
        "batch_size": options.batch_size,
        "examples": batches * options.batch_size,
        **_time(subject, batches, options.batch_size),
        "errors": {name: dataclasses.asdict(found) for name, found in agreements.items()},
        "correct": all(found.holds for found in agreements.values()) if agreements else None,
    }
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return 1 if report["correct"] is False else 0
