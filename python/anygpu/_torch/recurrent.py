"""LSTM, GRU and RNN layers. All steps of a layer's directions are one loop of the plan.

Inside a layer, a sequence is [steps, directions, batch, features], and the second direction's steps
are in reverse. `active` says which of them belong to a packed sequence."""

import functools
from typing import Any

import torch

from anygpu._torch import hooks, own_ops
from anygpu._torch.decompositions.table import Tensor, aten

_MODES = {"LSTM": aten.lstm, "GRU": aten.gru, "RNN_TANH": aten.rnn_tanh, "RNN_RELU": aten.rnn_relu}


def _turned(x: Tensor) -> Tensor:
    return x if x.shape[1] == 1 else torch.stack([x[:, 0], x[:, 1].flip(0)], 1)


def _step_by_step(
    mode: str, active: Tensor, x: Tensor, hidden: Tensor, memory: Tensor, *weights: Tensor
) -> tuple[Tensor, Tensor]:
    """What _Layer computes, in ops that autograd can differentiate any number of times."""
    cell, shown = getattr(torch, f"{mode.lower()}_cell"), []
    for step in range(len(x)):
        found = []
        for way, given in enumerate((x[step], x[-1 - step])[: len(hidden)]):
            state = (hidden[way], memory[way]) if mode == "LSTM" else hidden[way]
            made = cell(given, state, *(one[way] for one in weights))
            found.append(made if mode == "LSTM" else (made, memory[way]))
        after = map(torch.stack, zip(*found, strict=True))
        if active is not None:
            after = map(functools.partial(torch.where, active[step]), after, (hidden, memory))
        hidden, memory = after
        shown.append(hidden)
    return torch.stack(shown), memory


class _Layer(torch.autograd.Function):  # type: ignore[misc]
    """The weights are those of the input and of the hidden state, and then their biases, if any.
    Each has the directions first."""

    @staticmethod
    def forward(
        context: Any, mode: str, keeps: bool, active: Tensor, x: Tensor, hidden: Tensor,
        memory: Tensor, *weights: Tensor,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        outer, inner, *biases = weights
        # A GRU's reset gate applies to the hidden state's bias too.
        late = biases.pop()[:, None] if biases and mode == "GRU" else None
        bias = functools.reduce(torch.add, biases).flatten() if biases else None
        inputs = torch.nn.functional.linear(x, outer.flatten(0, 1), bias)
        inputs = _turned(inputs.unflatten(2, outer.shape[:2]).transpose(1, 2))
        shown, last, *kept = own_ops.recur(mode, inputs, hidden, memory, inner, late, active, keeps)
        context.mode = mode
        context.save_for_backward(active, shown, *kept, x, hidden, memory, *weights)
        return shown, last

    @staticmethod
    def backward(context: Any, back: Tensor, back_memory: Tensor) -> tuple[Tensor, ...]:
        active, shown, gates, extra, *given = context.saved_tensors
        if torch.is_grad_enabled():
            # Views, so that no gradient takes a way from one of these through another.
            given = [one.view_as(one).requires_grad_() for one in given]
            results = _step_by_step(context.mode, active, *given)
            found = torch.autograd.grad(
                results, given, (back, back_memory), create_graph=True, allow_unused=True
            )
            return None, None, None, *found
        x, hidden, _, outer, inner, *biases = given
        before = torch.cat([hidden[None], shown[:-1]])
        of_inputs, *of_states = own_ops.recur_backward(
            context.mode, back, back_memory, before, gates, extra, inner, active
        )
        of_own = of_inputs
        if context.mode == "GRU":
            first, fresh = of_inputs.split(2 * hidden.shape[2], 3)
            of_own = torch.cat([first, fresh * gates[..., : hidden.shape[2]]], 3)
        flat = _turned(of_inputs).transpose(1, 2).flatten(2).flatten(0, 1)
        of_weights = [
            (flat.T @ x.flatten(0, 1)).view(outer.shape),
            torch.einsum("tdbg,tdbh->dgh", of_own, before),
            *(one.sum((0, 2)) for one in (of_inputs, of_own)[: len(biases)]),
        ]
        of_x = (flat @ outer.flatten(0, 1)).view(x.shape) if context.needs_input_grad[3] else None
        return None, None, None, of_x, *of_states, *of_weights


def _layers(
    mode: str, active: Tensor, x: Tensor, states: list[Tensor], weights: list[Tensor],
    has_biases: bool, count: int, dropout: float, is_training: bool, is_bidirectional: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    ways, kinds, lasts = 1 + is_bidirectional, 4 if has_biases else 2, []
    if active is not None:
        active = _turned(active[:, None, :, None].expand(-1, ways, -1, -1))
    for layer in range(count):
        own = weights[layer * ways * kinds : (layer + 1) * ways * kinds]
        own = [torch.stack(own[n::kinds]) if ways > 1 else own[n][None] for n in range(kinds)]
        first = [state[layer * ways : (layer + 1) * ways] for state in states]
        given = x, first[0], first[-1], *own
        keeps = torch.is_grad_enabled() and any(one.requires_grad for one in given)
        shown, memory = _Layer.apply(mode, keeps, active, *given)
        lasts.append((shown[-1], memory)[: len(states)])
        x = _turned(shown).transpose(1, 2).flatten(2)
        if layer + 1 < count:
            x = torch.dropout(x, dropout, is_training)
    return x, *map(torch.cat, zip(*lasts, strict=True))


def _run(mode: str, op: Any, keys: Any, /, *arguments: Any) -> tuple[Tensor, ...]:
    is_packed = op is _MODES[mode].data
    x, (given, weights, *options) = arguments[0], arguments[1 + is_packed :]
    states = list(given) if mode == "LSTM" else [given]
    tensors, device = [x, *states, *weights], x.device.type
    if torch.is_autocast_enabled(device) and x.dtype != torch.float64:
        tensors = [one.to(torch.get_autocast_dtype(device)) for one in tensors]
    is_usual = x.is_floating_point() and x.dim() == 3 - is_packed
    is_usual &= states[0].shape == states[-1].shape  # Else there are projections.
    is_usual &= all(
        (t.dtype, t.device) == (tensors[0].dtype, x.device) and t.numel() for t in tensors
    )
    if not is_usual or hooks.has_tangents() or not hooks.leads_to_the_device(keys):
        return tuple(hooks.in_other_ops(op, *arguments))
    x, states, weights = tensors[0], tensors[1 : 1 + len(states)], tensors[1 + len(states) :]
    if is_packed:
        sizes = arguments[1]
        active = torch.arange(int(sizes[0]), device="cpu") < sizes[:, None]
        rows = (active.flatten().cumsum(0) - 1).view(active.shape).to(x.device)
        x, *lasts = _layers(mode, active.to(x.device), x[rows], states, weights, *options)
        return x.flatten(0, 1)[active.flatten().nonzero()[:, 0].to(x.device)], *lasts
    order = (0, int(options.pop()))  # Of `batch_first`.
    x, *lasts = _layers(mode, None, x.transpose(*order), states, weights, *options)
    return x.transpose(*order), *lasts


def register() -> None:
    for mode, packet in _MODES.items():
        for op in (packet.input, packet.data):
            for key in (hooks.KEY, hooks.AUTOGRAD_KEY):
                hooks.implement(op, functools.partial(_run, mode, op), key, with_keyset=True)
