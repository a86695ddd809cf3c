"""Functions of single elements. The special ones are series, exact to float32. In
float64, and for arguments beyond their reach, they go through the host."""

import functools
import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from anygpu._torch.composed import recorded
from anygpu._torch.decompositions.series import fitted
from anygpu._torch.decompositions.table import Function, Tensor, count_to, defines, widened

# Bernoulli's numbers 2, 4, 6, 8 and 10.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)
_SHIFT = 6
_MOST_STEPS = 256  # Of a series or a recurrence. Arguments that need more go through the host.


def in_float32(*names: str) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        def run(*given: Any) -> Any:
            like = next(one for one in given if isinstance(one, torch.Tensor))
            dtype = torch.result_type(given[0], given[-1])
            if dtype == torch.float64 or dtype.is_complex:
                return NotImplemented
            wide = [
                one.float()
                if isinstance(one, torch.Tensor)
                else like.new_full((), one, dtype=torch.float32)
                for one in given
            ]
            result = function(*torch.broadcast_tensors(*wide))
            if result is NotImplemented:
                return result
            return result.to(dtype if dtype.is_floating_point else torch.get_default_dtype())

        defines(*names)(run)
        return function

    return enter


def _nodes(count: int, like: Tensor) -> Tensor:
    """0, 1, 2... along a new first dimension."""
    return count_to(count, like, like.dtype).view(count, *[1] * like.dim())


@recorded
def _greatest(x: Tensor) -> Tensor:
    return x.nan_to_num(0, 0, 0).clamp(min=0).max()


def _largest(x: Tensor) -> int:
    """Of the finite elements and 0, rounded down. It waits for the device."""
    return int(_greatest(x)) if x.numel() else 0


def _bits(x: Tensor) -> Tensor:
    return x.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[x.itemsize])


@defines("fmax")
def fmax(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a >= b) | (b != b), a, b)


@defines("fmin")
def fmin(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a <= b) | (b != b), a, b)


@defines("angle")
def angle(x: Tensor) -> Tensor:
    if x.is_complex():
        return torch.atan2(x.imag, x.real)
    # Newer versions take -0 for a negative number.
    is_left = x.signbit() if torch.tensor(-0.0, device="cpu").angle() else x < 0
    x = x.to(torch.result_type(x, 1.0))
    return torch.where(x.isnan(), x, torch.where(is_left, math.pi, torch.zeros_like(x)))


@defines("polar")
def polar(length: Tensor, turn: Tensor) -> Tensor:
    return torch.complex(length * turn.cos(), length * turn.sin())


@defines("nextafter")
def nextafter(x: Tensor, goal: Tensor) -> Tensor:
    dtype = torch.result_type(x, goal)
    x, goal = (one.to(dtype).contiguous() for one in torch.broadcast_tensors(x, goal))
    away = torch.where(x == 0, _bits(torch.zeros_like(x).copysign(goal)) + 1, _bits(x) + 1)
    moved = torch.where((x == 0) | ((x < goal) == (x > 0)), away, _bits(x) - 1).view(dtype)
    return torch.where(x.isnan() | goal.isnan(), math.nan, torch.where(x == goal, goal, moved))


@defines("frexp")
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    wide = widened(x)
    digits, half = round(-math.log2(torch.finfo(wide.dtype).eps)), _bits(wide.new_full((), 0.5))
    is_tiny = wide.abs() < torch.finfo(wide.dtype).tiny
    bits = _bits(torch.where(is_tiny, wide * 2.0**digits, wide).abs())
    fraction = ((bits & (2**digits - 1)) | half).view(wide.dtype).copysign(wide)
    exponent = (bits >> digits) - (half >> digits) - digits * is_tiny
    is_plain = wide.isfinite() & (wide != 0)
    return torch.where(is_plain, fraction, wide).to(x.dtype), torch.where(
        is_plain, exponent, 0
    ).int()


@recorded
def _euclid(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Some steps, and whether more are needed."""
    for _ in range(8):
        a, b = torch.where(b == 0, a, b), a.fmod(b.clamp(min=1))
    return a, b, b.any()


@defines("gcd")
def gcd(a: Tensor, b: Tensor) -> Tensor:
    dtype = torch.result_type(a, b)
    a, b = (one.to(dtype).abs() for one in torch.broadcast_tensors(a, b))
    goes_on = True
    while goes_on:
        a, b, goes_on = _euclid(a, b)
    return a


def _on_a_half_turn(x: Tensor) -> Tensor:
    return (x - x.round()) * math.pi


@in_float32("lgamma")
def lgamma(x: Tensor) -> Tensor:
    y = torch.where(x < 0, 1 - x, x)
    z = torch.where(y < _SHIFT, y + _SHIFT, y)
    series = sum(
        b / (2 * k * (2 * k - 1)) / z ** (2 * k - 1) for k, b in enumerate(_BERNOULLI[:3], 1)
    )
    rising = functools.reduce(torch.mul, (y + k for k in range(_SHIFT)))
    positive = (
        (z - 0.5) * z.log()
        - z
        + math.log(2 * math.pi) / 2
        + series
        - torch.where(y < _SHIFT, rising, 1).log()
    )
    positive = torch.where((y == 1) | (y == 2), 0, positive)
    reflected = (math.pi / _on_a_half_turn(x).sin().abs()).log() - positive
    return torch.where(x.isinf(), math.inf, torch.where(x < 0, reflected, positive))


@in_float32("digamma")
def digamma(x: Tensor) -> Tensor:
    y = torch.where(x < 0, 1 - x, x)
    z = y + _SHIFT
    series = sum(b / (2 * k) / z ** (2 * k) for k, b in enumerate(_BERNOULLI[:3], 1))
    positive = z.log() - 0.5 / z - series - sum(1 / (y + k) for k in range(1, _SHIFT)) - 1 / y
    return torch.where(
        x < 0,
        torch.where(x == x.round(), math.nan, positive - math.pi / _on_a_half_turn(x).tan()),
        positive,
    )


@recorded
def _depth(q: Tensor) -> Tensor:
    return _greatest(torch.where(q == q.round(), 0, -q))


def _terms_of_zeta(q: Tensor) -> int:
    """So many that q has passed 0."""
    return 16 + (int(_depth(q)) if q.numel() else 0)


def _inverse_power(x: Tensor, s: Any) -> Tensor:
    if isinstance(s, torch.Tensor):
        return x**-s
    return 1 / x if s == 1 else _inverse_power(x, s // 2).square() * (1 / x if s % 2 else 1)


@recorded
def _zeta(s: Any, q: Tensor, count: int) -> Tensor:
    """By Euler and Maclaurin's formula. An `s` that is an int needs no logarithms."""
    z = q + count
    last, factor = _inverse_power(z, s), s / z
    total = _inverse_power(q + _nodes(count, q), s).sum(0) + _inverse_power(z, s - 1) / (s - 1)
    total = total + last / 2
    for k, b in enumerate(_BERNOULLI, 1):
        total = total + b / math.factorial(2 * k) * factor * last
        factor = factor * (s + 2 * k - 1) * (s + 2 * k) / (z * z)
    total = torch.where((q <= 0) & (q == q.round()), math.inf, total)
    if isinstance(s, torch.Tensor):
        total = torch.where((q < 0) & (q != q.round()) & (s != s.round()), math.nan, total)
        return torch.where(
            s == 1, math.inf, torch.where((s < 1) | (q == math.inf), math.nan, total)
        )
    return torch.where(q == math.inf, math.nan, total)


@in_float32("special_zeta")
def zeta(s: Tensor, q: Tensor) -> Any:
    count = _terms_of_zeta(q)
    return NotImplemented if count > _MOST_STEPS else _zeta(s, q, count)


@defines("polygamma")
def polygamma(order: int, x: Tensor) -> Any:
    if order < 0:
        raise RuntimeError("polygamma(n, x) does not support negative n.")
    if order == 0:
        return x.digamma()
    dtype = torch.result_type(x, 1.0)
    if dtype == torch.float64 or order > 30:  # The factorial would leave float32.
        return NotImplemented
    x = x.float()
    if order > 1:
        if (count := _terms_of_zeta(x)) > _MOST_STEPS:
            return NotImplemented
        return ((-1.0) ** (order + 1) * math.factorial(order) * _zeta(order + 1, x, count)).to(
            dtype
        )
    right = _zeta(2, torch.where(x < 0.5, 1 - x, x).clamp(max=3e38), _SHIFT)
    return torch.where(x < 0.5, (math.pi / (math.pi * x).sin()) ** 2 - right, right).to(dtype)


@in_float32("igamma")
def igamma(a: Tensor, x: Tensor) -> Any:
    return _incomplete_gamma(a, x)[0]


@in_float32("igammac")
def igammac(a: Tensor, x: Tensor) -> Any:
    return _incomplete_gamma(a, x)[1]


def _incomplete_gamma(a: Tensor, x: Tensor) -> Any:
    """The lower one's series and the upper one's continued fraction, each where it is quick."""
    if (largest := _largest(a)) > 64:  # The exponent below would lose too many digits.
        return NotImplemented, NotImplemented
    return _series_and_fraction(a, x, 24 + 6 * math.isqrt(largest))


@recorded
def _series_and_fraction(a: Tensor, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    front = (a * x.log() - x - a.lgamma()).exp()
    series, rest = torch.ones_like(x), torch.zeros_like(x)
    for k in range(count, 0, -1):
        series = 1 + series * x / (a + k)
        rest = k * (k - a) / (x + (2 * k + 1) - a - rest)
    lower, upper = front / a * series, front / (x + 1 - a - rest)
    is_bad = (a < 0) | (x < 0) | ((a == 0) & ~(x > 0)) | (a.isinf() & x.isinf())
    is_none, is_all = (x == 0) | a.isinf(), (a == 0) | x.isinf()
    lower = torch.where(is_bad, math.nan, torch.where(is_none, 0, torch.where(is_all, 1, lower)))
    is_low = (x < a + 1) | is_bad | is_none | is_all
    return torch.where(is_low, lower, 1 - upper), torch.where(is_low, 1 - lower, upper)


@in_float32("special_erfcx")
def erfcx(x: Tensor) -> Tensor:
    rest = torch.zeros_like(x)
    for k in range(16, 0, -1):
        rest = k / 2 / (x + rest)
    return torch.where(x < 3, (x * x).exp() * x.erfc(), 1 / math.sqrt(math.pi) / (x + rest))


def _erfinv_over_y(spread: Any) -> Any:
    """Where `spread` is -log(1 - y^2)."""
    y = np.sqrt(-np.expm1(-spread))
    quantiles = np.vectorize(statistics.NormalDist().inv_cdf)(np.exp(-spread) / (1 + y) / 2)
    return -quantiles / math.sqrt(2) / y


_central_erfinv = fitted(_erfinv_over_y, 0, 4)
_outer_erfinv = fitted(lambda root: _erfinv_over_y(root * root) / root, 2, 10.5)


def _inverse_erf(y: Tensor, tail: Tensor) -> Tensor:
    """For y = 1 - tail from 0 to 1."""
    spread = -(tail * (2 - tail)).log()
    root = spread.sqrt()
    ratio = torch.where(spread < 4, _central_erfinv(spread), _outer_erfinv(root) * root)
    return torch.where(tail == 0, math.inf, ratio * y)


@in_float32("erfinv")
def erfinv(y: Tensor) -> Tensor:
    return _inverse_erf(y.abs(), 1 - y.abs()).copysign(y)


@in_float32("special_ndtri")
def ndtri(p: Tensor) -> Tensor:
    return math.sqrt(2) * _inverse_erf((2 * p - 1).abs(), 2 * torch.minimum(p, 1 - p)).copysign(
        p - 0.5
    )


def _whole(degree: Tensor) -> Tensor:
    """As the CPU makes it a whole number."""
    return torch.where(degree < 2.0**63, degree.trunc(), -1)


_highest = recorded(lambda degree: _greatest(_whole(degree)))


def _define_polynomial(
    name: str, first: Function, step: Function, is_shifted: bool = False
) -> None:
    """`step` gives the polynomial of degree k + 1 from k, x and the two before it."""

    @recorded
    def up_to(highest: int, x: Tensor, degree: Tensor) -> Tensor:
        x, degree = 2 * x - 1 if is_shifted else x, _whole(degree)
        before, present = torch.ones_like(x), first(x)
        result = torch.where(degree < 0, 0, before)
        for k in range(1, highest + 1):
            result = torch.where(degree == k, present, result)
            before, present = present, step(k, x, present, before)
        return result

    def polynomial(x: Tensor, degree: Tensor) -> Any:
        highest = int(_highest(degree)) if x.numel() else 0
        return NotImplemented if highest > _MOST_STEPS else up_to(highest, x, degree)

    in_float32(f"special_{name}")(polynomial)


for _kind, _first in {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}.items():
    for _prefix in ("", "shifted_"):
        _define_polynomial(
            f"{_prefix}chebyshev_polynomial_{_kind}",
            _first,
            lambda k, x, p, q: 2 * x * p - q,
            bool(_prefix),
        )
_define_polynomial(
    "hermite_polynomial_h", lambda x: 2 * x, lambda k, x, p, q: 2 * x * p - 2 * k * q
)
_define_polynomial("hermite_polynomial_he", lambda x: x, lambda k, x, p, q: x * p - k * q)
_define_polynomial(
    "laguerre_polynomial_l",
    lambda x: 1 - x,
    lambda k, x, p, q: ((2 * k + (1 - x)) * p - k * q) / (k + 1),
)
_define_polynomial(
    "legendre_polynomial_p", lambda x: x, lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)
)
