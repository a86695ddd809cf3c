"""Smooth functions as Chebyshev series. The coefficients are worked out in float64 at first use."""

import functools
import math

import numpy as np

from anygpu._torch.decompositions.table import Function, Tensor

_DEGREE = 32
_NEGLIGIBLE = 1e-8


def fitted(exact: Function, low: float, high: float) -> Function:
    """`exact` takes NumPy's arrays, and never gets either end. The result takes tensors."""

    @functools.cache
    def coefficients() -> list[float]:
        series = np.polynomial.Chebyshev.interpolate(exact, _DEGREE, (low, high))
        return list(map(float, series.trim(_NEGLIGIBLE * max(map(math.fabs, series.coef))).coef))

    def evaluate(x: Tensor) -> Tensor:
        twice = (x - (low + high) / 2) * (4 / (high - low))
        first, *rest = coefficients()
        near, far = rest.pop(), 0.0
        for coefficient in reversed(rest):
            near, far = twice * near + (coefficient - far), near
        return twice * 0.5 * near + (first - far)

    return evaluate
