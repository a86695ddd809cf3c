"""How every row is timed."""

import statistics
import time
from collections.abc import Callable
from typing import Any

SAMPLES = 7
SECONDS_PER_SAMPLE = 0.05
LONG_CALL_SECONDS = 0.25  # One such call is a sample: the wait at its end hardly counts.


def time_calls(
    function: Callable[[], Any], wait: Callable[[Any], Any], scale: float = 1
) -> dict[str, float]:
    """Milliseconds a call. A sample is a run of calls back to back, and a wait for the last."""

    def sample(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = function()
        wait(result)
        return (time.perf_counter() - start) / calls

    sample(2)
    seconds = sample(2)
    calls = 1 if seconds > LONG_CALL_SECONDS else max(3, round(SECONDS_PER_SAMPLE / seconds))
    times = [1000 * scale * sample(calls) for _ in range(SAMPLES)]
    return {"median": statistics.median(times), "least": min(times), "most": max(times)}


def show(times: dict[str, float]) -> str:
    return f"{times['median']:.3g} ({times['least']:.3g} to {times['most']:.3g})"
