"""Eager meaning: views, writes, errors, storage, and what is compiled when."""

import copy
import io
import random

import anygpu
import pytest
import torch
from torch_counts import new_programs

pytestmark = pytest.mark.usefixtures("all_on_device")


def count(name):
    torch.ocl.synchronize()
    return anygpu.stats()[name]


def on_both(function):
    ours, theirs = function("ocl"), function("cpu")
    torch.testing.assert_close(ours, theirs, check_device=False)


def random_view(chance, x):
    for _ in range(chance.randrange(3)):
        dim = chance.randrange(x.dim())
        start = chance.randrange(x.shape[dim])
        x = chance.choice(
            [
                x.transpose(dim, -1),
                x.narrow(dim, start, x.shape[dim] - start),
                x.unsqueeze(dim),
                x[::2],
                x.select(dim, start) if x.dim() > 1 else x,
                x.diagonal() if x.dim() > 1 else x,
                x.reshape(-1),
            ]
        )
    return x


@pytest.mark.parametrize("seed", range(4))
def test_random_views_and_writes_alias_as_on_the_cpu(seed):
    def run(device):
        chance = random.Random(seed)
        tensors = [torch.arange(60.0).view(3, 4, 5).to(device)]
        for _ in range(10):
            view = random_view(chance, chance.choice(tensors))
            chance.choice(
                [
                    lambda x: x.add_(chance.randrange(9)),
                    lambda x: x.copy_(x.flip(0)),
                    lambda x: x.masked_fill_(x > 50, 3),
                    lambda x: tensors.append(x - 1),
                    lambda x: torch.neg(x.clone(), out=x),
                ]
            )(view)
            tensors.append(view)
        return tensors, [[n for n in x.stride()[-1:] if x.shape[-1] > 1] for x in tensors]

    on_both(run)


def test_views_of_another_type_and_a_growing_storage_see_writes():
    def run(device):
        x = torch.ones(4, device=device)
        bits, first = x.view(torch.int32), x[:2]
        bits[1] += 1 << 23
        x.resize_(6)[4:] = 7
        x[0] = 5
        return x, bits, first, first.as_strided((6,), (1,)), x._lazy_clone().add_(1)

    on_both(run)


def test_tensors_are_plain_and_print():
    x = torch.arange(3.0, device="ocl") + 1
    assert type(x) is torch.Tensor
    assert repr(x) == "tensor([1., 2., 3.], device='ocl:0')"


def test_sizes_that_depend_on_data():
    def run(device):
        x = torch.tensor([[3, 0, 1], [0, 3, 7]], device=device)
        return x.nonzero(), x[x > 1], x.unique(return_counts=True), x[0].repeat_interleave(x[1])

    on_both(run)


def test_errors_come_at_their_line_and_the_process_lives():
    x = torch.ones(2, 3, device="ocl")
    with pytest.raises(RuntimeError, match=r"size|broadcast"):
        x + torch.ones(4, device="ocl")
    with pytest.raises(RuntimeError, match=r"2, ?3|2x3"):
        x @ x
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2, 3)
    with pytest.raises((RuntimeError, IndexError), match="out of"):
        x[torch.tensor([5], device="ocl")].cpu()
    assert (x + 1).sum().item() == 12


def test_changing_numbers_compile_nothing():
    weight = torch.nn.Parameter(torch.ones(8, device="ocl"))
    optimizer = torch.optim.Adam([weight])
    compiled = []
    for step in range(8):
        optimizer.param_groups[0]["lr"] = 0.1 / (step + 1)
        optimizer.zero_grad()
        (weight * (step + 0.5)).square().sum().backward()
        optimizer.step()
        compiled.append(new_programs())
    assert compiled[2] == compiled[-1]


def test_a_chain_of_ops_is_one_launch():
    x = torch.ones(64).to("ocl")
    launched = count("kernels_launched")
    assert ((x + 1).relu() * x - 3).cpu().tolist() == [-1] * 64
    assert count("kernels_launched") == launched + 1


def test_reading_what_follows_from_numbers_alone_runs_nothing_else():
    def is_sorted(count):
        return bool((torch.arange(9, device="ocl").remainder(count).diff() > 0).all())

    table, index = torch.arange(4.0).to("ocl"), torch.tensor([2]).to("ocl")
    for round_number, period in enumerate([9, 4, 9, 4]):
        launched, pending = count("kernels_launched"), table[index]
        assert is_sorted(period) == (period == 9)
        assert (anygpu.stats()["kernels_launched"] == launched) == (round_number >= 2)
        assert pending.item() == 2


def test_a_loop_that_reads_nothing_is_cut_and_reuses_its_plan():
    x = torch.zeros(4, device="ocl")
    compiled = new_programs()
    for _ in range(8000):
        x = (x + 1).neg().abs()
    assert x.tolist() == [8000] * 4
    assert new_programs() - compiled <= 4


def test_seeds_repeat_and_distributions_have_their_moments():
    def draw():
        torch.manual_seed(3)
        blank = torch.empty(40000, device="ocl")
        return torch.stack(
            [
                torch.rand_like(blank),
                torch.randn_like(blank),
                torch.randint_like(blank, 2, 8),
                blank.clone().bernoulli_(0.3),
                blank.clone().exponential_(2),
                blank.clone().geometric_(0.5),
                torch.nn.functional.dropout(torch.ones_like(blank), 0.2),
            ]
        ).cpu()

    drawn = draw()
    assert torch.equal(drawn, draw())
    means, variances = [0.5, 0, 4.5, 0.3, 0.5, 2, 1], [1 / 12, 1, 35 / 12, 0.21, 0.25, 2, 0.25]
    assert drawn.mean(1).tolist() == pytest.approx(means, abs=0.03)
    assert drawn.var(1).tolist() == pytest.approx(variances, rel=0.06)
    assert (drawn.corrcoef() - torch.eye(7)).abs().max() < 0.03
    assert sorted(torch.randperm(50, device="ocl").tolist()) == list(range(50))


def test_a_generator_of_the_device_has_a_stream_of_its_own():
    def draw(seed):
        generator = torch.Generator(device="ocl").manual_seed(seed)
        return [torch.randn(4, device="ocl", generator=generator).tolist() for _ in range(2)]

    state = torch.ocl.get_rng_state()
    assert draw(1) == draw(1) != draw(2)
    assert draw(1)[0] != draw(1)[1]
    assert torch.equal(state, torch.ocl.get_rng_state())
    assert isinstance(torch.default_generator, torch.Generator)


def test_categorical_samples_follow_the_logits():
    shares = torch.tensor([0.1, 0.6, 0, 0.3])
    drawn = torch.distributions.Categorical(logits=shares.log().to("ocl")).sample((20000,))
    found = drawn.cpu().bincount(minlength=4) / 20000
    assert found[2] == 0
    torch.testing.assert_close(found, shares, atol=0.02, rtol=0)


def test_saving_and_copying_keep_shared_storage(python, tmp_path):
    whole = torch.arange(6.0, device="ocl")
    file = io.BytesIO()
    torch.save([whole, whole[2:]], file)
    (tmp_path / "saved.pt").write_bytes(file.getvalue())
    for first, second in (torch.load(tmp_path / "saved.pt"), copy.deepcopy([whole, whole[2:]])):
        first += 1
        assert (second.device.type, second.tolist()) == ("ocl", [3, 4, 5, 6])
    assert whole.tolist() == list(range(6))
    script = "import torch; print(hasattr(torch, 'ocl'), torch.load('saved.pt', 'cpu')[1])"
    assert python("-c", script, ANYGPU_DEVICE="none").stdout == "False tensor([2., 3., 4., 5.])\n"


def test_memory_figures_follow_the_tensors():
    torch.ocl.empty_cache()
    torch.ocl.reset_peak_memory_stats()
    before = torch.ocl.memory_allocated()
    x = torch.ones(2**20, device="ocl") + 1
    assert torch.ocl.memory_allocated() - before >= x.nbytes
    del x
    torch.ocl.empty_cache()
    assert torch.ocl.memory_allocated() == before
    assert torch.ocl.max_memory_allocated() >= before + 2**22
