"""Short lines are sorted by counting, longer ones by merging, and the longest by digits."""

import anygpu
import pytest
import torch
from torch_counts import new_programs


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    ("shape", "dim"), [((2,), 0), ((50, 8), 1), ((33, 3, 5), 0), ((1000,), 0), ((2, 3001), 1)]
)
def test_ties_and_nans_fall_as_on_the_cpu(shape, dim, descending):
    torch.manual_seed(0)
    x = (4 * torch.randn(shape)).round()
    x[x == 3], x[x == -3] = torch.nan, -torch.inf
    before = anygpu.stats()["kernels_launched"]
    ours = x.to("ocl").sort(dim=dim, descending=descending, stable=True)
    theirs = x.sort(dim=dim, descending=descending, stable=True)
    torch.testing.assert_close(ours.values.cpu(), theirs.values, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(ours.indices.cpu(), theirs.indices)
    assert 0 < anygpu.stats()["kernels_launched"] - before <= 7


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.int8, torch.int32, torch.int64, torch.float64]
)
@pytest.mark.parametrize("shape", [(150_000,), (700, 100)])
def test_long_lines_and_many_short_ones_of_every_width(shape, dtype):
    x = (100 * torch.randn(shape)).to(dtype)
    if dtype.is_floating_point:
        x[x.abs() < 1], x[x > 250] = -0.0, torch.nan
    for descending in (False, True):
        order = x.to("ocl").argsort(descending=descending, stable=True)
        assert torch.equal(order.cpu(), x.argsort(descending=descending, stable=True))


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(
    ("shape", "k", "dim"),
    [((2, 128_256), 50, 1), ((30_001, 2), 1000, 0), ((5000,), 2, 0), ((9,), 9, 0)],
)
def test_top_k_takes_the_first_of_equals(shape, k, dim, largest):
    x = (20 * torch.randn(shape)).round()
    x.view(-1)[[3, -1]] = torch.nan
    ours = x.to("ocl").topk(k, dim, largest)
    theirs = x.sort(dim=dim, descending=largest, stable=True)
    assert torch.equal(ours.indices.cpu(), theirs.indices.narrow(dim, 0, k))
    torch.testing.assert_close(ours.values.cpu(), x.topk(k, dim, largest).values, equal_nan=True)


def test_top_k_reads_its_input_about_once():
    x = torch.randn(4, 128_256).to("ocl")
    torch.ocl.synchronize()
    before = anygpu.stats()
    x.topk(50).indices.cpu()
    assert 0 < anygpu.stats()["kernels_launched"] - before["kernels_launched"] <= 8
    assert anygpu.stats()["bytes_touched"] - before["bytes_touched"] < 2 * x.nbytes


def test_one_plan_sorts_short_lines_of_any_length():
    def run(lengths):
        for length in lengths:
            x = torch.rand(length)
            assert torch.equal(x.to("ocl").argsort().cpu(), x.argsort())
        return new_programs()

    assert run([201, 150, 7]) == run([3, 20, 40, 100, 300, 900])


@pytest.mark.parametrize("shape", [(1,), (7, 9), (4000,)])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_nonzero_finds_few_elements_and_many(shape, share):
    mask = torch.rand(shape) < share
    assert torch.equal(mask.to("ocl").nonzero().cpu(), mask.nonzero())


def test_new_counts_of_true_elements_need_no_new_plans():
    def run(counts):
        for count in counts:
            mask = torch.randperm(2 * count + 9) < count
            assert torch.equal(mask.to("ocl").nonzero().cpu(), mask.nonzero())
        return new_programs()

    assert run([200, 150, 170, 130, 187]) == run(range(131, 230, 7))
