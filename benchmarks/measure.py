"""Times rows on JAX's default device, in this process: measure.py ROW FILE [ROW FILE]..."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anygpu
import jax
import numpy as np
from rows import ROWS, Work, get_ready
from timing import time_calls
from turns import wait_for_turn

Report = dict[str, Any]


def _time(function: Callable[[], Any], scale: float = 1) -> dict[str, float]:
    return time_calls(function, jax.block_until_ready, scale)


def _copy_time(bytes_moved: int) -> dict[str, float]:
    source, negate = jax.numpy.zeros(2**28), jax.jit(jax.numpy.negative)
    return _time(lambda: negate(source), bytes_moved / (2 * source.nbytes))


def _prepare(row: str) -> tuple[Work, Report]:
    tuned_before = anygpu.stats()["tuning_milliseconds"]
    work = ROWS[row]()
    device = jax.devices()[0]
    report: Report = {
        "device": device.device_kind,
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


def main(rows: list[str], outputs: list[Path]) -> None:
    # The peer times its algorithms as it compiles, so that too waits for its turn.
    is_ours = os.environ["JAX_PLATFORMS"].startswith("ocl")
    prepared = {row: _prepare(row) for row in rows if is_ours}
    for row in rows:
        get_ready(row)
    given = wait_for_turn()
    for row, output in zip(rows, outputs, strict=True):
        work, report = prepared.pop(row) if is_ours else _prepare(row)
        np.save(output.with_suffix(".npy"), work.result)
        output.write_text(json.dumps(given | report | _measure(work)))


if __name__ == "__main__":
    main(sys.argv[1::2], list(map(Path, sys.argv[2::2])))
