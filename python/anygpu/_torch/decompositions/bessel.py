"""Bessel's and Airy's functions. Each is a series near 0, and another in 1 / x beyond that. The
series are fitted to integrals, after poles and logarithms are taken out."""

import math
from typing import Any

import numpy as np
import torch

from anygpu._torch.composed import recorded
from anygpu._torch.decompositions.series import fitted
from anygpu._torch.decompositions.special import in_float32
from anygpu._torch.decompositions.table import Function, Tensor


def _poisson(order: int, x: Any) -> Any:
    """J(x) / x^order. Of an imaginary argument it is the same for I."""
    turn = (np.arange(64)[:, None] + 0.5) * (math.pi / 64)
    return (np.cos(x * np.cos(turn)) * np.sin(turn) ** (2 * order)).mean(0).real


def _hankel(order: float, x: Any) -> Any:
    """K(x) exp(x) sqrt(2x / pi), by an integral over the logarithm of its variable."""
    log = np.arange(-60, 4, 0.25)[:, None]
    weights = np.exp((order + 0.5) * log - np.exp(log)) * (0.25 / math.gamma(order + 0.5))
    return (weights * (1 + np.exp(log) / (2 * x)) ** (order - 0.5)).sum(0)


def _scaled_k(order: float, x: Any) -> Any:
    return _hankel(order, x) * np.sqrt(math.pi / (2 * x))


def _envelope(order: float, x: Any) -> Any:
    """(J + iY) exp(-ix) sqrt(x)."""
    shift = (2 * order + 1) * math.pi / 4
    return _hankel(order, -1j * x) * np.exp(-1j * shift) * math.sqrt(2 / math.pi)


def _waves(order: float, start: float) -> Function:
    """J and Y from `start` on."""
    real = fitted(lambda t: _envelope(order, 1 / t).real, 0, 1 / start)
    imaginary = fitted(lambda t: _envelope(order, 1 / t).imag, 0, 1 / start)

    def j_and_y(x: Tensor) -> tuple[Tensor, Tensor]:
        a, b, cos, sin = real(1 / x), imaginary(1 / x), x.cos(), x.sin()
        return (a * cos - b * sin) * x.rsqrt(), (a * sin + b * cos) * x.rsqrt()

    return j_and_y


def _define_i_and_k(order: int) -> None:
    def power(x: Any) -> Any:
        return x if order else 1

    def i_over_power(x: Any) -> Any:
        return _poisson(order, 1j * x)

    def regular_k(x: Any) -> Any:
        singular = order / x - (-1) ** order * np.log(x) * i_over_power(x) * power(x)
        return (_scaled_k(order, x) * np.exp(-x) - singular) / power(x)

    small_i = fitted(lambda square: i_over_power(square**0.5), 0, 4)
    middle_i = fitted(lambda x: i_over_power(x) * power(x) * np.exp(-x) * x**0.5, 2, 12)
    large_i = fitted(lambda t: _asymptotic_i(order, t), 0, 1 / 12)
    small_k = fitted(lambda square: regular_k(square**0.5), 0, 1)
    large_k = fitted(lambda t: _hankel(order, 1 / t) * math.sqrt(math.pi / 2), 0, 1)

    def scaled_i(x: Tensor) -> Tensor:
        size = x.abs()
        far = torch.where(size < 12, middle_i(size), large_i(1 / size)) * size.rsqrt()
        near = small_i(x * x) * power(x) * (-size).exp()
        return torch.where(size < 2, near, far.copysign(x) if order else far)

    def i(x: Tensor) -> Tensor:
        half = (x.abs() / 2).exp()
        return scaled_i(x) * half * half

    def k(x: Tensor, is_scaled: bool) -> Tensor:
        near = (small_k(x * x) - (-1) ** order * x.log() * small_i(x * x)) * power(x)
        near, far = near + 1 / x if order else near, large_k(1 / x) * x.rsqrt()
        near, far = (near * x.exp(), far) if is_scaled else (near, far * (-x).exp())
        return torch.where(x == 0, math.inf, torch.where(x < 1, near, far))

    in_float32(("i0", "special_i1")[order], f"special_modified_bessel_i{order}")(i)
    in_float32(f"special_i{order}e")(scaled_i)
    in_float32(f"special_scaled_modified_bessel_k{order}")(lambda x: k(x, is_scaled=True))
    in_float32(f"special_modified_bessel_k{order}")(lambda x: k(x, is_scaled=False))


def _asymptotic_i(order: int, reciprocal: Any) -> Any:
    """I(x) exp(-x) sqrt(x), to ten digits from x = 12 on."""
    k = np.arange(1, 20)[:, None]
    terms = np.cumprod(((2 * k - 1) ** 2 - 4 * order) / (8 * k) * reciprocal, 0)
    return (1 + terms.sum(0)) / math.sqrt(2 * math.pi)


def _define_j_and_y(order: int) -> None:
    def power(x: Any) -> Any:
        return x if order else 1

    def regular_y(x: Any) -> Any:
        y = (_envelope(order, x) * np.exp(1j * x)).imag / x**0.5
        singular = np.log(x) * _poisson(order, x) * power(x) - order / x
        return (y - 2 / math.pi * singular) / power(x)

    small_j = fitted(lambda square: _poisson(order, square**0.5), 0, 16)
    small_y = fitted(lambda square: regular_y(square**0.5), 0, 16)
    large = _waves(order, 4)

    @in_float32(f"special_bessel_j{order}")
    def j(x: Tensor) -> Tensor:
        far = large(x.abs())[0] * power(x.sign())
        return torch.where(x.abs() < 4, small_j(x * x) * power(x), far)

    @in_float32(f"special_bessel_y{order}")
    def y(x: Tensor) -> Tensor:
        near = (small_y(x * x) + 2 / math.pi * x.log() * small_j(x * x)) * power(x)
        near = near - 2 / math.pi / x if order else near
        return torch.where(x == 0, -math.inf, torch.where(x < 4, near, large(x)[1]))


for _order in (0, 1):
    _define_i_and_k(_order)
    _define_j_and_y(_order)


def _airy_by_powers(x: Any) -> Any:
    """From its value and its slope at 0, by y'' = xy."""
    terms = [3 ** (-2 / 3) / math.gamma(2 / 3), -(3 ** (-1 / 3)) / math.gamma(1 / 3), 0]
    for n in range(3, 60):
        terms.append(terms[n - 3] / (n * (n - 1)))
    return np.polynomial.polynomial.polyval(x, terms)


_small_airy = fitted(_airy_by_powers, -3.4, 1.4)
_airy_waves = _waves(1 / 3, 4)
_airy_decay = fitted(lambda t: _hankel(1 / 3, 1 / t) / math.sqrt(6 * math.pi), 0, 1)


@in_float32("special_airy_ai")
def airy_ai(x: Tensor) -> Any:
    if (x < -30).any():  # float32 holds too few digits of the phase.
        return NotImplemented
    return _airy(x)


@recorded
def _airy(x: Tensor) -> Tensor:
    """Away from 0, by Bessel's functions of order 1/3."""
    root = x.abs().sqrt()
    phase = 2 / 3 * x.abs() * root
    j, y = _airy_waves(phase)
    falling = _airy_decay(1 / phase) * phase.rsqrt() * (-phase).exp()
    far = root * torch.where(x > 0, falling, (j - y / math.sqrt(3)) / 2)
    return torch.where((x > -3.4) & (x < 1.4), _small_airy(x), far)


@in_float32("special_spherical_bessel_j0")
def spherical_bessel_j0(x: Tensor) -> Tensor:
    return torch.where(x == 0, 1, torch.where(x.isinf(), 0, x.sin() / x))
