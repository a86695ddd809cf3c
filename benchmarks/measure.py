"""Times rows on JAX's default device, in this process: measure.py time ROW FILE [ROW FILE]...

With `prepare` in place of `time`, it only builds and tunes their kernels.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anygpu
import jax
import numpy as np
from rows import ROWS, Work
from timing import time_calls

Report = dict[str, Any]


def _time(function: Callable[[], Any], scale: float = 1) -> dict[str, float]:
    return time_calls(function, jax.block_until_ready, scale)


def _copy_time(bytes_moved: int) -> dict[str, float]:
    source, negate = jax.numpy.zeros(2**28), jax.jit(jax.numpy.negative)
    return _time(lambda: negate(source), bytes_moved / (2 * source.nbytes))


def _prepare(row: str) -> tuple[Work, Report]:
    start, tuned_before = time.time(), anygpu.stats()["tuning_milliseconds"]
    work = ROWS[row]()
    device = jax.devices()[0]
    report: Report = {
        "device": device.device_kind,
        "started": start,
        "first_result": time.time(),
        "peak_bytes": (device.memory_stats() or {}).get("peak_bytes_in_use"),
        "tolerance": work.tolerance,
    }
    jax.block_until_ready([work.on_device(), work.call and work.call()])
    report["tuning_seconds"] = (anygpu.stats()["tuning_milliseconds"] - tuned_before) / 1000
    return work, report


def _measure(work: Work) -> Report:
    report: Report = {"on_device": _time(work.on_device)}
    if work.call:
        report["call"] = _time(work.call, 1 / work.steps_per_call)
    if work.bytes_moved:
        report["copy"] = _copy_time(work.bytes_moved)
    before = anygpu.stats()
    jax.block_until_ready(work.on_device())
    counted = ("kernels_launched", "bytes_touched", "flops")
    return report | {name: anygpu.stats()[name] - before[name] for name in counted}


def main(task: str, rows: list[str], outputs: list[Path]) -> None:
    for row, output in zip(rows, outputs, strict=True):
        work, report = _prepare(row)
        prepared = output.with_suffix(".prepared")
        if prepared.exists():
            report["tuning_seconds"] += float(prepared.read_text())
        if task == "prepare":
            prepared.write_text(str(report["tuning_seconds"]))
        else:
            np.save(output.with_suffix(".npy"), work.result)
            output.write_text(json.dumps(report | _measure(work)))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2::2], list(map(Path, sys.argv[3::2])))
