"""Times one row on JAX's default device, in this process. compare.py calls it."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anygpu
import jax
import numpy as np
from rows import ROWS

SAMPLES = 7
SECONDS_PER_SAMPLE = 0.1


def _time(function: Callable[[], Any], steps: int) -> dict[str, float]:
    """Milliseconds a step. A sample is a run of calls back to back, and a wait for the last."""

    def sample(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = function()
        jax.block_until_ready(result)
        return (time.perf_counter() - start) / calls

    sample(2)
    calls = max(1, round(SECONDS_PER_SAMPLE / sample(2)))
    times = [1000 * sample(calls) / steps for _ in range(SAMPLES)]
    return {"median": statistics.median(times), "least": min(times), "most": max(times)}


def main(row: str, output: Path) -> None:
    start = time.perf_counter()
    work = ROWS[row]()
    report: dict[str, Any] = {
        "device": jax.devices()[0].device_kind,
        "platform": jax.devices()[0].platform,
        "first_result_seconds": time.perf_counter() - start,
        "on_device": _time(work.on_device, 1),
    }
    report["call"] = _time(work.call, work.steps_per_call) if work.call else report["on_device"]
    launched = anygpu.stats()["kernels_launched"]
    jax.block_until_ready(work.on_device())
    report["launches"] = anygpu.stats()["kernels_launched"] - launched
    np.save(output.with_suffix(".npy"), work.result)
    output.write_text(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
