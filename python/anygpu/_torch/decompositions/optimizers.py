"""The steps of optimizers with `fused=True`. They compute in float32 or wider, and change nothing
where a gradient scaler has found an infinity."""

import functools
import math
from typing import Any

import torch

from anygpu._torch.decompositions.table import WRAPPERS, Function, Tensor, aten, widened

Updates = list[tuple[Tensor, Tensor]]
"""Tensors and their next values."""


def _define_step(name: str, step: Function) -> None:
    """`step` takes one parameter, its gradient and its states, each None where there is none."""

    def run(
        parameters: list[Tensor],
        gradients: list[Tensor],
        *states: list[Tensor],
        maximize: bool,
        grad_scale: Tensor = None,
        found_inf: Tensor = None,
        **options: Any,
    ) -> None:
        is_skipped = None if found_inf is None else found_inf.reshape(()) == 1
        if isinstance(options["lr"], torch.Tensor):
            options["lr"] = options["lr"].reshape(())
        for number, (parameter, gradient) in enumerate(zip(parameters, gradients, strict=True)):
            slope = (
                widened(gradient)
                if grad_scale is None
                else widened(gradient) / grad_scale.reshape(())
            )
            own = [state[number] if state else None for state in states]
            updates = step(parameter, -slope if maximize else slope, *own, **options)
            for old, new in updates if grad_scale is None else [*updates, (gradient, slope)]:
                old.copy_(new if is_skipped is None else torch.where(is_skipped, old, new))

    # No recipe is kept of a whole step, since each learning rate would need its own.
    packet = getattr(aten, name)
    for overload in packet.overloads():
        WRAPPERS[getattr(packet, overload)] = lambda _kernel, _all: run


def _one_less_power(base: float, count: Tensor) -> Tensor:
    """1 - base ** count. float32 holds too few digits of a base that is near 1."""
    return -(count * math.log(base)).expm1() if base > 0 else torch.ones_like(count)


def _adam(
    parameter: Tensor,
    slope: Tensor,
    mean: Tensor,
    square: Tensor,
    largest: Tensor,
    count: Tensor,
    *,
    is_decoupled: bool,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
) -> Updates:
    value = widened(parameter)
    if weight_decay and is_decoupled:
        value = value * (1 - lr * weight_decay)
    elif weight_decay:
        slope = slope + value * weight_decay
    first, second = (
        widened(mean).lerp(slope, 1 - beta1),
        widened(square) * beta2 + slope * slope * (1 - beta2),
    )
    updates, count = [(mean, first), (square, second)], count.to(value.dtype)
    if amsgrad:
        second = torch.maximum(widened(largest), second)
        updates.append((largest, second))
    size = second.sqrt() / _one_less_power(beta2, count).sqrt() + eps
    return [*updates, (parameter, value - lr / _one_less_power(beta1, count) * first / size)]


def _sgd(
    parameter: Tensor,
    slope: Tensor,
    speed: Tensor,
    *,
    weight_decay: float,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
) -> Updates:
    value, updates = widened(parameter), []
    slope = slope + value * weight_decay if weight_decay else slope
    if momentum:
        moving = slope if is_first_step else widened(speed) * momentum + slope * (1 - dampening)
        updates.append((speed, moving))
        slope = slope + moving * momentum if nesterov else moving
    return [*updates, (parameter, value - slope * lr)]


def _adagrad(
    parameter: Tensor,
    slope: Tensor,
    squares: Tensor,
    count: Tensor,
    *,
    lr: Any,
    lr_decay: float,
    weight_decay: float,
    eps: float,
) -> Updates:
    value = widened(parameter)
    slope = slope + value * weight_decay if weight_decay else slope
    total, rate = (
        widened(squares) + slope * slope,
        lr / (1 + (count.to(value.dtype) - 1) * lr_decay),
    )
    return [(squares, total), (parameter, value - rate * slope / (total.sqrt() + eps))]


_define_step("_fused_adam_", functools.partial(_adam, is_decoupled=False))
_define_step("_fused_adamw_", functools.partial(_adam, is_decoupled=True))
_define_step("_fused_sgd_", _sgd)
_define_step("_fused_adagrad_", _adagrad)
