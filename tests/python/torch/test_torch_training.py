"""Autograd, mixed precision, loaders and torch.compile."""

import copy

import anygpu
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from torch_counts import new_programs

pytestmark = pytest.mark.usefixtures("all_on_device")


def small_cnn():
    torch.manual_seed(0)
    stages = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(72, 5))


def trained(model, inputs, device, make_optimizer, wrap=lambda model: model):
    model = copy.deepcopy(model).to(device)
    optimizer, forward = make_optimizer(model.parameters()), wrap(model)
    for _ in range(3):
        optimizer.zero_grad()
        forward(inputs.to(device)).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    return {name: value.cpu() for name, value in model.state_dict().items()}


def sgd(parameters):
    return torch.optim.SGD(parameters, 0.1, momentum=0.9)


@pytest.mark.parametrize("foreach", [False, True])
def test_adam_trains_as_on_the_cpu(foreach):
    model, images = small_cnn(), torch.randn(4, 3, 8, 8)
    ours, theirs = (
        trained(model, images, device, lambda p: torch.optim.AdamW(p, foreach=foreach))
        for device in ("ocl", "cpu")
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


def test_a_compiled_model_trains_as_on_the_cpu():
    model, images = small_cnn(), torch.randn(4, 3, 8, 8)
    ours = trained(model, images, "ocl", sgd, lambda net: torch.compile(net, fullgraph=True))
    torch.testing.assert_close(ours, trained(model, images, "cpu", sgd), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_train_as_on_the_cpu(kind):
    torch.manual_seed(0)
    model, steps = kind(4, 8), torch.randn(5, 3, 4)
    ours, theirs = (
        trained(model, steps, device, sgd, lambda net: lambda x: net(x)[0])
        for device in ("ocl", "cpu")
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


def test_hooks_see_gradients_and_their_errors_come_out():
    x = torch.ones(3, device="ocl", requires_grad=True)
    y = x * 2
    y.register_hook(lambda back: back * 10)
    y.sum().backward()
    assert x.grad.tolist() == [20] * 3
    y = x * 2
    y.register_hook(lambda back: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        y.sum().backward()
    assert torch.autograd.grad((x * x).sum(), x)[0].tolist() == [2] * 3


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_drops_out_the_same_elements_again(reentrant):
    x = torch.ones(200, device="ocl", requires_grad=True)
    y = checkpoint(lambda x: nn.functional.dropout(x) * x, x, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y)
    assert 50 < y.count_nonzero() < 150


def test_autocast_narrows_products_and_the_scaler_skips_overflows():
    torch.manual_seed(0)
    model, x = nn.Linear(8, 8).to("ocl"), torch.randn(4, 8).to("ocl")
    optimizer, scaler = sgd(model.parameters()), torch.amp.GradScaler("ocl", init_scale=2.0**24)
    losses, scales = [], []
    for _ in range(16):
        optimizer.zero_grad()
        with torch.autocast("ocl", torch.float16):
            y = model(x)
            loss = nn.functional.mse_loss(y, x)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
        scales.append(scaler.get_scale())
    assert (y.dtype, loss.dtype) == (torch.float16, torch.float32)
    assert (scales[0], losses[1]) == (2.0**23, losses[0])
    assert losses[-1] < losses[0] / 2


def test_a_loader_with_workers_and_pinned_memory():
    torch.ones(1, device="ocl").item()
    loader = DataLoader(TensorDataset(torch.arange(40.0)), 8, num_workers=2, pin_memory=True)
    assert sum(x.to("ocl", non_blocking=True).sum() for (x,) in loader).item() == 780


def test_autocast_does_not_reach_into_a_decomposed_op():
    matrix, vector = torch.full((3, 7), 1.001), torch.full((7,), 300.0)
    operands = torch.zeros(3, device="ocl"), matrix.to("ocl"), vector.to("ocl")
    for is_on in (True, True, False):
        with torch.autocast("ocl", torch.bfloat16, enabled=is_on):
            found = operands[0].clone().addmv_(*operands[1:])
        torch.testing.assert_close(found.cpu(), matrix @ vector)


def test_a_decomposed_op_follows_the_precision_of_products():
    def programs_compiled(precision):
        torch.set_float32_matmul_precision(precision)
        before = new_programs()
        assert torch.mv(matrix, matrix[0]).tolist() == [13] * 5
        return new_programs() - before

    matrix = torch.ones(5, 13).to("ocl")
    assert [programs_compiled(word) for word in ("high", "high", "highest")] == [1, 0, 1]


def test_the_functions_of_torch_accelerator():
    accelerator = torch.accelerator
    accelerator.set_device_index(accelerator.current_device_index())
    accelerator.synchronize()
    accelerator.empty_cache()
    accelerator.reset_peak_memory_stats()
    accelerator.reset_accumulated_memory_stats()
    before = accelerator.memory_allocated()
    with accelerator.device_index(0), torch.Stream("ocl"):
        x = torch.ones(2**18, device=accelerator.current_accelerator()) + 1
    launched = anygpu.stats()["kernels_launched"]
    accelerator.set_stream(accelerator.current_stream())
    accelerator.current_stream().synchronize()
    assert anygpu.stats()["kernels_launched"] > launched
    assert accelerator.memory_allocated() == before + x.nbytes
    free, total = accelerator.get_memory_info()
    assert total - free == accelerator.memory_reserved() <= accelerator.max_memory_reserved()
    del x
    accelerator.synchronize("ocl")
    accelerator.empty_cache()
    assert accelerator.memory_reserved() == before
    assert accelerator.max_memory_allocated() >= before + 2**20
    accelerator.reset_peak_memory_stats()
    assert accelerator.max_memory_allocated() == before
    assert torch.bfloat16 in accelerator.get_device_capability()["supported_dtypes"]
    if hasattr(accelerator, "random"):
        accelerator.empty_host_cache()
        assert accelerator.random.initial_seed() == torch.initial_seed()
        assert torch.equal(accelerator.random.get_rng_state_all()[0], torch.ocl.get_rng_state())
