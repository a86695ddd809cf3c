"""The device begins a step that it knows while Python still records it."""

import itertools

import anygpu
import pytest
import torch
from torch import nn

LAYERS = 48
PAIRS = itertools.cycle(
    itertools.product([torch.sin, torch.tanh, torch.atan, torch.asinh], repeat=2)
)
activations = []


def count(name):
    return anygpu.stats()[name]


@pytest.fixture
def weights():
    """Each test has layers of its own, since those of many earlier tapes would run in segments."""
    activations[:] = next(PAIRS)
    return [torch.randn(8, 8) / 2 for _ in range(LAYERS)]


def forward(x, weights, scale=1.0, last=torch.tanh):
    for weight in weights[:-1]:
        x = activations[0](activations[1](x @ weight)) * scale
    return last(x @ weights[-1])


@pytest.mark.parametrize("rows", [[3] * 6, range(4, 12)], ids=["one shape", "changing shapes"])
def test_a_known_step_runs_while_it_is_recorded(weights, rows):
    ours = [weight.to("ocl") for weight in weights]
    for number, length in enumerate(rows):
        x, scale = torch.randn(length, 8), 0.5 + number / 100
        before = count("kernels_launched"), count("head_starts")
        y = forward(x.to("ocl"), ours, scale)
        early = count("kernels_launched") - before[0]
        torch.testing.assert_close(y.cpu(), forward(x, weights, scale))
    assert count("head_starts") == before[1] + 1
    assert 2 * early > count("kernels_launched") - before[0] > early


def test_a_head_start_changes_no_bit_and_adds_no_launch(weights):
    x, ours = torch.randn(5, 8).to("ocl"), [weight.to("ocl") for weight in weights]
    seen, starts = set(), count("head_starts")
    for _ in range(5):
        before = count("kernels_launched")
        y = forward(x, ours, last=torch.cos).cpu()
        seen.add((y.numpy().tobytes(), count("kernels_launched") - before))
    assert len(seen) == 1
    assert count("head_starts") > starts


def with_other_wiring(x, weights):
    return forward(x, [*weights[:-1], weights[0]])


def with_a_write_to_what_was_read(x, weights):
    y = forward(x, weights)
    weights[0].mul_(0.5)
    return y + weights[0][0]


@pytest.mark.parametrize(
    "surprise",
    [
        lambda x, weights: forward(x, weights, last=torch.relu),
        lambda x, weights: forward(x, weights[: LAYERS // 2]),
        lambda x, weights: forward(forward(x, weights), weights),
        lambda x, weights: forward(x, [*weights[:-1], weights[-1][:, :3]]),
        with_other_wiring,
        with_a_write_to_what_was_read,
    ],
)
def test_a_step_that_only_begins_like_the_last_gives_its_own_result(weights, surprise):
    x, ours = torch.randn(3, 8) / 1000, [(weight / 2).to("ocl") for weight in weights]
    starts = count("head_starts")
    for _ in range(300):
        forward(x.to("ocl"), ours).cpu()
        if count("head_starts") > starts:
            break
    assert count("head_starts") > starts
    expected = surprise(x.double(), [weight.cpu().double() for weight in ours])
    got = surprise(x.to("ocl"), ours).cpu().double()
    assert (got - expected).norm() <= 1e-4 * expected.norm()


def test_steps_that_keep_surprising_soon_waste_no_launch(weights):
    x, ours = torch.randn(3, 8).to("ocl"), [weight.to("ocl") for weight in weights]

    def launches_of_a_round():
        before = count("kernels_launched")
        for last in [torch.tanh] * 3 + [torch.relu]:
            forward(x.abs(), ours, last=last).cpu()
        return count("kernels_launched") - before

    rounds = [launches_of_a_round() for _ in range(5)]
    assert rounds[-1] == rounds[-2] < rounds[0]


def test_training_with_running_statistics_has_head_starts():
    def losses(device):
        torch.manual_seed(0)
        parts = [(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh()) for _ in range(8)]
        model = nn.Sequential(*(layer for part in parts for layer in part)).to(device)
        optimizer, found = torch.optim.SGD(model.parameters(), 0.01), []
        for _ in range(6):
            optimizer.zero_grad()
            x, before = torch.randn(32, 8).to(device), count("kernels_launched")
            loss = model(x).square().mean()
            early = count("kernels_launched") - before
            loss.backward()
            optimizer.step()
            found.append(loss.item())
        return found, model[-2].running_var.cpu(), early

    *ours, early = losses("ocl")
    torch.testing.assert_close(ours, list(losses("cpu")[:2]), rtol=1e-4, atol=1e-5)
    assert early >= 8


def test_a_loss_that_is_read_after_the_update_is_sent_before_it():
    def steps(device, reads):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 1)).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for is_read in reads:
            optimizer.zero_grad()
            loss = model(torch.randint(9, (5,)).to(device)).square().mean()
            loss.backward()
            counts = [count("bytes_downloaded")]
            optimizer.step()
            counts.append(count("bytes_downloaded"))
            value = loss.item() if is_read else 0
            yield value, counts[1] > counts[0], count("bytes_downloaded") > counts[1]

    reads = [True, True, True, False, False, True]
    values, early, late = zip(*steps("ocl", reads), strict=True)
    torch.testing.assert_close(values, tuple(step[0] for step in steps("cpu", reads)))
    assert early[1:] == (True, True, True, False, False)
    assert late[1:] == (False, False, False, False, True)


def test_a_failed_check_is_raised_by_a_loss_that_was_sent_early():
    model = nn.Embedding(9, 4).to("ocl")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step(index):
        loss = model(torch.tensor([1, index]).to("ocl")).sum()
        loss.backward()
        optimizer.step()
        return loss.item()

    step(2), step(3)
    weights = model.weight.cpu()
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        step(9)
    assert torch.equal(model.weight.cpu(), weights)
