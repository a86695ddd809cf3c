"""When results on our device count as equal to the CPU's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

TOLERANCE = 1e-4
Results = dict[str, list[Any]]


@dataclass(frozen=True)
class Agreement:
    """Relative L2 errors. The last two are measured only if the first is over the tolerance."""

    from_cpu: float
    from_float64: float | None = None
    cpu_from_float64: float | None = None

    @property
    def holds(self) -> bool:
        """Where float32 itself is not good to the tolerance, we may be three times as far off."""
        if self.from_float64 is None or self.cpu_from_float64 is None:
            return self.from_cpu <= TOLERANCE
        return self.from_float64 <= 3 * self.cpu_from_float64


def distance(actual: list[Any], expected: list[Any]) -> float:
    pairs = [(np.float64(a), np.float64(e)) for a, e in zip(actual, expected, strict=True)]
    size = sum(np.sum(e**2) for _, e in pairs)
    return float(np.sqrt(sum(np.sum((a - e) ** 2) for a, e in pairs) / (size or 1)))


def agreements(
    ours: Results, theirs: Results, in_float64: Callable[[], Results]
) -> dict[str, Agreement]:
    found = {name: Agreement(distance(ours[name], theirs[name])) for name in ours}
    doubtful = [name for name, agreement in found.items() if not agreement.holds]
    exact = in_float64() if doubtful else {}
    for name in doubtful:
        distances = (distance(results[name], exact[name]) for results in (ours, theirs))
        found[name] = Agreement(found[name].from_cpu, *distances)
    return found
