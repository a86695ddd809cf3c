"""Backward passes and optimizers' steps, and where they end the tape."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from anygpu import _core
from anygpu._torch import hooks


class _Engine(hooks.Engine):  # type: ignore[misc]
    """Works in the calling thread, as for the CPU. A backward pass only records, and so it hears
    Ctrl-C, and its late errors are raised in the thread that asked for it."""

    def run_backward(self, *arguments: Any, **options: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False), hooks.around_backward():
            return super().run_backward(*arguments, **options)


def _cut_before_recomputations() -> None:
    """On one tape, the compiler would merge a recomputation with the forward pass, and keep all
    activations. Checkpointing begins one by turning gradients on in a backward pass."""
    enable = torch.enable_grad.__enter__

    @functools.wraps(enable)
    def enter(context: Any) -> None:
        if not torch.is_grad_enabled() and hooks.is_in_backward():
            _core.cut()
        enable(context)

    torch.enable_grad.__enter__ = enter


def _outside_the_update(closure: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(closure)
    def evaluate(*given: Any, **named: Any) -> Any:
        _core.set_updating(False)
        loss = closure(*given, **named)
        _core.set_updating(True)
        return loss

    return evaluate


def _takes_a_closure(step: Callable[..., Any]) -> bool:
    return list(inspect.signature(step).parameters)[:1] == ["closure"]


def _before_step(optimizer: Any, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """The device works on the gradients while the updates are recorded. A bad value in the work so
    far undoes the updates, so they begin again after each call of a closure."""
    _core.set_updating(True)
    if callable(named.get("closure")):
        named = named | {"closure": _outside_the_update(named["closure"])}
    elif len(given) > 1 and callable(given[1]) and _takes_a_closure(optimizer.step):
        given = given[0], _outside_the_update(given[1]), *given[2:]
    return given, named


def register() -> None:
    hooks.run_backward_with(_Engine())
    _cut_before_recomputations()
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(lambda *_: _core.set_updating(False))
