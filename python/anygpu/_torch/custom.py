"""A custom op as one step of the tape, and as a function of autograd."""

from collections.abc import Sequence
from typing import Any

import torch

from anygpu._custom import CustomOp
from anygpu._torch import hooks, own_ops


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(op: CustomOp, *inputs: Any) -> tuple[Any, ...]:
        return tuple(own_ops.custom(op.text, inputs))

    @staticmethod
    def setup_context(context: Any, arguments: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        context.op, context.are_floats = arguments[0], [x.is_floating_point() for x in results]
        context.save_for_backward(*arguments[1:])

    @staticmethod
    def backward(context: Any, *backs: Any) -> tuple[Any, ...]:
        wanted = context.needs_input_grad[1:]
        given = (back for back, counts in zip(backs, context.are_floats, strict=True) if counts)
        found = iter(context.op.gradient(wanted)(*context.saved_tensors, *given))
        return None, *(next(found) if is_wanted else None for is_wanted in wanted)


def call(op: CustomOp, arrays: Sequence[Any]) -> Any:
    if torch.compiler.is_compiling():  # It would trace the recorder's own Python.
        return torch.compiler.disable(call)(op, arrays)
    devices = {x.device.type for x in arrays if isinstance(x, torch.Tensor)}
    if others := devices - {hooks.NAME, "meta"}:
        raise ValueError(f"a custom op takes tensors on {hooks.NAME!r}, not on {others.pop()!r}")
    device = "meta" if "meta" in devices else hooks.NAME  # Keras finds shapes on "meta".
    inputs = [torch.as_tensor(x, device=device) for x in arrays]
    if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
        return _Function.apply(op, *inputs)
    return own_ops.custom(op.text, inputs)
