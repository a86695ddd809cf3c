"""Ops whose gradients are written here, in cases that OpInfo lacks."""

import functools
import itertools
import math

import pytest
import torch
from torch.nn import functional
from torch_counts import counted

pytestmark = pytest.mark.usefixtures("all_on_device")


def with_gradients(function, *tensors):
    given = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
    y = function(*given)
    back = torch.linspace(-1, 2, y.numel()).view(y.shape).to(y)
    found = torch.autograd.grad(y, [x for x in given if x.requires_grad], back)
    return y, *(one.to_dense() for one in found)


def assert_as_on_the_cpu(functions, *tensors):
    moved = [x.to("ocl") for x in tensors]
    ours = [with_gradients(function, *moved) for function in functions]
    cpus = [with_gradients(function, *tensors) for function in functions]
    torch.testing.assert_close(ours, cpus, check_device=False, rtol=1e-4, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize(
    ("mode", "sizes"),
    [("bilinear", (5, 3)), ("bicubic", (2, 9)), ("nearest", (1, 4)), ("bilinear", (3, 1, 4))],
)
@pytest.mark.parametrize("points", [2, 90])
def test_a_grid_that_reaches_far_beyond_the_picture(mode, sizes, points):
    torch.manual_seed(0)
    grid = torch.randn(2, points, *[1] * (len(sizes) - 1), len(sizes)) * 2
    functions = [
        functools.partial(
            functional.grid_sample, mode=mode, padding_mode=padding, align_corners=aligned
        )
        for padding, aligned in (("zeros", False), ("border", True), ("reflection", points == 2))
    ]
    assert_as_on_the_cpu(functions, torch.randn(2, 3, *sizes), grid)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_bags_that_are_empty_or_padded():
    def bags(mode, sparse):
        return lambda table, indices, offsets: functional.embedding_bag(
            indices, table, offsets, mode=mode, sparse=sparse, padding_idx=2
        )

    functions = [
        bags("max", False),
        *itertools.starmap(bags, itertools.product(("sum", "mean"), (False, True))),
    ]
    indices, offsets = torch.tensor([2, 0, 3, 3, 2, 1, 0]), torch.tensor([0, 1, 1, 5, 7])
    assert_as_on_the_cpu(functions, torch.randn(5, 3), indices, offsets)


@pytest.mark.parametrize("padding", [None, 2])
def test_a_nan_is_the_largest_only_as_the_first_of_its_bag(padding):
    def largest(table, indices, offsets):
        return functional.embedding_bag(indices, table, offsets, mode="max", padding_idx=padding)

    table = torch.randn(5, 3)
    table[1, 0], table[3, 1] = math.nan, -math.inf
    indices, offsets = torch.tensor([1, 0, 0, 1, 2, 1, 4, 3, 3]), torch.tensor([0, 2, 4, 4, 7])
    assert_as_on_the_cpu([largest], table, indices, offsets)


def test_the_rows_of_weighted_bags_are_never_stored():
    table, shares = torch.randn(50, 256, device="ocl"), torch.rand(40, 500, device="ocl")
    indices = torch.randint(50, (40, 500), device="ocl")

    def bags(table, shares):
        return functional.embedding_bag(
            indices.to(table.device), table, mode="sum", per_sample_weights=shares
        )

    found, counts = counted(with_gradients, bags, table, shares)
    expected = with_gradients(bags, table.cpu(), shares.cpu())
    torch.testing.assert_close(found, expected, check_device=False, rtol=1e-3, atol=1e-3)
    assert counts["peak"] < indices.numel() * table[0].nbytes / 4


def test_distances_with_equal_vectors_and_in_every_norm():
    x = torch.randn(6, 4)
    x[3], x[1, 2] = x[0], x[2, 2]
    orders = (0, 0.5, 1, 1.5, 2, 3, math.inf)
    functions = [functools.partial(functional.pdist, p=p) for p in orders]
    functions += [lambda x, p=p: torch.cdist(x.expand(2, 6, 4), x[:3], p) for p in orders]
    assert_as_on_the_cpu(functions, x)


def test_replicating_edges_that_are_also_cut():
    edges = [(2, 3, 0, 1), (-1, 2, 4, -2), (-3, 0, -2, 3), (5, -3, 0, 0)]
    functions = [functools.partial(functional.pad, pad=one, mode="replicate") for one in edges]
    assert_as_on_the_cpu(functions, torch.randn(2, 3, 4))
