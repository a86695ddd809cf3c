"""Short lines are sorted by counting, and long ones by a network."""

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
    launches = anygpu.stats()["kernels_launched"] - before
    assert 0 < launches <= 5 or shape[dim] > 1000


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
