"""Recurrent layers and CTC are loops of the plan."""

import copy

import anygpu
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves, tree_map
from torch_counts import new_programs

pytestmark = pytest.mark.usefixtures("all_on_device")
LAYERS = {
    "lstm": lambda: nn.LSTM(5, 6),
    "deep lstm": lambda: nn.LSTM(5, 6, 2, bidirectional=True),
    "wide lstm": lambda: nn.LSTM(5, 300, bias=False),
    "gru": lambda: nn.GRU(5, 6, 2, bidirectional=True),
    "gru without bias": lambda: nn.GRU(5, 6, bias=False, batch_first=True),
    "tanh": lambda: nn.RNN(5, 6, bidirectional=True),
    "relu": lambda: nn.RNN(5, 6, nonlinearity="relu"),
    "projections": lambda: nn.LSTM(5, 6, proj_size=3),
}


def on_both(function, *given):
    ours = function(*(copy.deepcopy(one).to("ocl") for one in given))
    torch.testing.assert_close(
        tree_map(torch.Tensor.cpu, ours), function(*given), atol=1e-5, rtol=1e-4
    )


def loss_of(outcome):
    return sum((x * x.detach().sin()).sum() for x in tree_leaves(outcome))


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_results_and_gradients_are_the_cpus(name, is_packed):
    def run(layer, x):
        given = x.requires_grad_()
        if is_packed:
            given = pack_padded_sequence(x, [3, 7, 1, 7], enforce_sorted=False)
        # The second call starts from states that have gradients.
        shown, states = layer(given, layer(given)[1])
        outcome = shown.data if is_packed else shown, states
        return outcome, torch.autograd.grad(loss_of(outcome), [x, *layer.parameters()])

    on_both(run, LAYERS[name](), torch.randn(7, 4, 5))


@pytest.mark.parametrize("name", ["deep lstm", "gru without bias"])
def test_a_gradient_penalty_differentiates_twice(name):
    def run(layer, x):
        (slope,) = torch.autograd.grad(loss_of(layer(x.requires_grad_())), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(layer.parameters()))

    on_both(run, LAYERS[name](), torch.randn(3, 2, 5))


def test_inference_transforms_and_autocast():
    def run(layer, x):
        with torch.inference_mode():
            plain = layer(x)[0], layer(x[:, 0])[0]
        return plain, torch.func.grad(lambda x: layer(x)[0].sum())(x)

    layer, x = nn.GRU(5, 6), torch.randn(3, 2, 5)
    on_both(run, layer, x)
    expected = layer(x)[0]
    with torch.autocast("ocl", torch.float16):
        half = layer.to("ocl")(x.to("ocl"))[0]
    half.sum().backward()
    assert (half.dtype, layer.weight_hh_l0.grad.dtype) == (torch.float16, torch.float32)
    torch.testing.assert_close(half.float().cpu(), expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize("width", [8, 300])
def test_one_plan_trains_on_sequences_of_any_length(width):
    layer = nn.LSTM(4, width)
    ours = copy.deepcopy(layer).to("ocl")

    def run(lengths):
        for length in lengths:
            x = torch.randn(length, 3, 4)
            slopes = [
                torch.autograd.grad(loss_of(one(given)), one.weight_hh_l0)[0].cpu()
                for one, given in ((ours, x.to("ocl")), (layer, x))
            ]
            torch.testing.assert_close(*slopes, atol=1e-5, rtol=1e-4)
        return new_programs()

    assert run([37, 50, 13, 22, 41]) == run([9, 14, 29, 30, 48, 61])


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("is_flat", [False, True])
def test_ctc_with_repeats_empty_targets_and_no_path(is_flat, zero_infinity):
    targets = torch.tensor([[1, 1, 2, 3], [2, 3, 3, 3], [1, 2, 3, 1], [3, 3, 3, 3], [2, 1, 1, 1]])
    steps, letters = [9, 5, 4, 6, 1], [4, 2, 0, 4, 1]
    if is_flat:
        targets = torch.cat([row[:count] for row, count in zip(targets, letters, strict=True)])

    def run(x):
        logs = x.requires_grad_().log_softmax(2)
        loss = functional.ctc_loss(logs, targets, steps, letters, 0, "none", zero_infinity)
        return loss.cpu(), torch.autograd.grad(loss, x, torch.arange(5.0).to(x.device) + 1)[0].cpu()

    x = torch.randn(9, 5, 4)
    torch.testing.assert_close(run(x.to("ocl")), run(x), equal_nan=True, atol=1e-5, rtol=1e-4)


def test_ctc_takes_as_many_launches_at_ten_times_the_length():
    def launches(length):
        x = torch.randn(length, 4, 30).to("ocl").requires_grad_()
        targets, before = torch.randint(1, 30, (4, 9)), anygpu.stats()["kernels_launched"]
        functional.ctc_loss(x.log_softmax(2), targets, [length] * 4, [9] * 4).backward()
        assert x.grad.isfinite().all()
        return anygpu.stats()["kernels_launched"] - before

    assert launches(400) <= launches(40) + 2 < 40
