"""Distributions, from the uniform and the normal one."""

import functools
import math
from typing import Any

import torch

from anygpu._torch.decompositions.table import WRAPPERS, Function, Tensor, aten, defines, widened


def _uniform_like(x: Tensor, shape: Any = None) -> Tensor:
    dtype = x.dtype if x.dtype == torch.float64 else torch.float32
    return x.new_empty(x.shape if shape is None else shape, dtype=dtype).uniform_()


def _random(_kernel: Function, kernels: dict[Any, Function], has_low: bool) -> Function:
    between = kernels[getattr(aten.random_, "from")]

    def random(x: Tensor, *bounds: Any, **options: Any) -> Tensor:
        low, high = bounds if has_low else (0, *bounds, None)[:2]
        if high is None:
            is_float = x.is_floating_point()
            most = (
                1
                if x.dtype == torch.bool
                else 2 / torch.finfo(x.dtype).eps
                if is_float
                else torch.iinfo(x.dtype).max
            )
            high = min(int(most) + 1, 2**63 - 1)
        if low is not None and low >= high:
            raise RuntimeError(
                f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}"
            )
        return between(x, low, high, **options)

    return random


for _overload in ("default", "to", "from"):
    WRAPPERS[getattr(aten.random_, _overload)] = functools.partial(
        _random, has_low=_overload == "from"
    )


@defines("bernoulli_")
def bernoulli(x: Tensor, p: Any = 0.5, *, generator: None = None) -> Tensor:
    if isinstance(p, torch.Tensor):
        is_sound = ((p >= 0) & (p <= 1)).all()
        aten._assert_async.msg(is_sound, "an earlier bernoulli had a probability outside [0, 1]")
        return x.copy_(torch.where(is_sound, _uniform_like(x) < p, x))
    if not 0 <= p <= 1:
        raise RuntimeError(f"bernoulli_ expects p to be in [0, 1], but got p={p}")
    return x.copy_(_uniform_like(x) < p)


@defines(aten.bernoulli.out)
def _bernoulli_into(p: Tensor, *, generator: None = None, out: Tensor) -> Tensor:
    return out.resize_(p.shape).bernoulli_(p)


@defines("exponential_")
def exponential(x: Tensor, lambd: float = 1, *, generator: None = None) -> Tensor:
    if not lambd > 0:
        raise RuntimeError(f"exponential_ expects lambda > 0.0, but found lambda={lambd}")
    # Never 0, since samplers divide by it.
    return x.copy_(-(-_uniform_like(x).clamp(min=2**-25)).log1p() / lambd)


@defines("geometric_")
def geometric(x: Tensor, p: float, *, generator: None = None) -> Tensor:
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_ expects p to be in (0, 1), but got p={p}")
    return x.copy_(((-_uniform_like(x)).log1p() / math.log1p(-p)).floor() + 1)


@defines("_standard_gamma")
def standard_gamma(shape: Tensor, generator: None = None) -> Tensor:
    return _log_of_gamma(shape).exp().to(shape.dtype).clamp(min=torch.finfo(shape.dtype).tiny)


@defines("_sample_dirichlet")
def dirichlet(shape: Tensor, generator: None = None) -> Tensor:
    limits = torch.finfo(shape.dtype)
    return _log_of_gamma(shape).softmax(-1).to(shape.dtype).clamp(limits.tiny, 1 - limits.eps / 2)


def _log_of_gamma(shape: Tensor) -> Tensor:
    """By Marsaglia and Tsang's method, for the shape plus 1. It accepts 19 of 20 tries or more, so
    that six tries serve all but one draw in 10^7."""
    shape = widened(shape)
    middle = shape + 2 / 3
    normal = shape.new_empty(6, *shape.shape).normal_()
    log_cube = 3 * (normal / (9 * middle).sqrt()).log1p()
    bound = normal**2 / 2 + middle * (log_cube - log_cube.expm1())
    is_accepted = _uniform_like(normal).log() < bound
    chosen = torch.zeros_like(shape)
    for accepted, one in zip(is_accepted, log_cube, strict=True):
        chosen = torch.where(accepted, one, chosen)
    return middle.log() + chosen - torch.empty_like(shape).exponential_() / shape


@defines(aten.randperm.generator_out)
def randperm(count: int, *, generator: None = None, out: Tensor) -> Tensor:
    keys = torch.empty(count, dtype=torch.int64, device=out.device).random_()
    return out.resize_(count).copy_(keys.argsort())


@defines("multinomial")
def multinomial(
    weights: Tensor, count: int, replacement: bool = False, *, generator: None = None
) -> Tensor:
    if weights.dim() not in (1, 2) or count <= 0 or (count > weights.shape[-1] and not replacement):
        raise RuntimeError(
            f"multinomial cannot draw {count} samples from weights of shape {list(weights.shape)}"
        )
    if not weights.is_floating_point():
        raise RuntimeError(f"multinomial only supports floating-point dtypes, got {weights.dtype}")
    weights = widened(weights)
    is_sound = ((weights >= 0) & (weights < math.inf)).all() & (weights.sum(-1) > 0).all()
    aten._assert_async.msg(
        is_sound, "an earlier multinomial had weights with inf, nan or an element < 0, or all 0"
    )
    if count == 1 or not replacement:
        return (weights / torch.empty_like(weights).exponential_()).topk(count).indices
    # Rounding in a parallel sum must give no weight to what has none.
    totals = torch.where(weights > 0, weights.cumsum(-1), 0).cummax(-1).values
    draws = (1 - _uniform_like(weights, (*weights.shape[:-1], count))) * totals[..., -1:]
    return torch.searchsorted(totals, draws)


@defines("rrelu_with_noise")
def rrelu(
    x: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: None = None,
) -> Tensor:
    if not training:
        return aten.leaky_relu(x, (lower + upper) / 2)
    return x * noise.copy_(torch.where(x <= 0, torch.empty_like(x).uniform_(lower, upper), 1))
