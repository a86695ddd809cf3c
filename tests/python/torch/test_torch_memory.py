"""Checkpointing and offloading lower the peak of the device's memory."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_counts import new_programs

pytestmark = pytest.mark.usefixtures("all_on_device")


def measured(work):
    """The result, the memory that it took at most, and how many programs were compiled."""
    torch.ocl.reset_peak_memory_stats()
    before, compiled = torch.ocl.memory_allocated(), new_programs()
    result = work()
    peak = torch.ocl.max_memory_allocated() - before
    return result, peak, new_programs() - compiled


def gradients(blocks, x, device, call, wrap=lambda forward: forward):
    def forward(x):
        for block in blocks:
            x = call(block, x)
        return x

    blocks, x = copy.deepcopy(blocks).to(device), x.to(device, copy=True).requires_grad_()
    return lambda: (wrap(forward)(x).sum().backward(), [w.grad for w in blocks.parameters()])[1]


@pytest.mark.parametrize("kind", ["reentrant", "non-reentrant", "compiled"])
def test_checkpointing_saves_memory_and_like_layers_share_a_program(kind):
    def call(block, x):
        return checkpoint(block, x, use_reentrant=kind == "reentrant")

    blocks = nn.ModuleList(
        nn.Sequential(*[part for _ in range(4) for part in (nn.Linear(8, 8), nn.Tanh())])
        for _ in range(10)
    )
    x = torch.randn(4096, 8)
    wrap = torch.compile if kind == "compiled" else lambda forward: forward
    found, peak, compiled = measured(gradients(blocks, x, "ocl", call, wrap))
    wanted = gradients(blocks, x, "cpu", call)()
    torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-3, check_device=False)
    assert peak < 24 * x.nbytes, "a plain step keeps 40 activations"
    assert compiled <= 4


def test_a_compiled_checkpoint_drops_out_the_same_elements_again():
    @torch.compile(fullgraph=True)
    def forward(x):
        return checkpoint(lambda x: nn.functional.dropout(x) * x, x, use_reentrant=False)

    x = torch.ones(200, device="ocl", requires_grad=True)
    y = forward(x)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y)
    assert 50 < y.count_nonzero() < 150


@pytest.mark.parametrize("way", ["cpu", "meta", "data", "resize_"])
@torch.no_grad()
def test_offloaded_weights_leave_the_device(way):
    def run():
        y = x.to("ocl")
        for layer in copy.deepcopy(layers):
            home = layer.weight.data
            y = layer.to("ocl")(y)
            if way == "data":
                layer.weight.data = home
            elif way == "resize_":
                layer.weight.untyped_storage().resize_(0)
            else:
                layer.to(way)
        return y.cpu()

    layers = nn.Sequential(*[nn.Linear(256, 256, bias=False) for _ in range(12)])
    x = torch.randn(2, 256)
    found, peak, compiled = measured(run)
    torch.testing.assert_close(found, layers(x))
    assert peak < 2 * layers[0].weight.nbytes
    assert compiled <= 2
