"""Each family of ops, with its gradient, at one size and at ten times that, for an RX 580."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# The shape; the most launches; and the most bytes moved, over those of the inputs and results.
LIMITS = {
    "topk": ("long_row", 8, 4),
    "msort": ("many_rows", 40, 70),
    "cumsum": ("many_rows", 8, 3),
    "index_add": ("equal_indices", 4, 2),
    "take": ("long_row", 30, 20),
    "nn.functional.max_unpool1d": ("many_rows", 10, 6),
    "unfold_copy": ("even", 4, 3),
    "fft.rfft": ("many_rows", 9, 11),
    "linalg.cholesky": ("many_rows", 9, 6),
    "histc": ("even", 6, 3),
    "nn.functional.bilinear": ("even", 9, 7),
}
PROGRAM = f"""
import json
from compare_ops import count, distance, large_case
for name, (shape, *_) in {LIMITS}.items():
    for elements in (10_000, 100_000):
        case = large_case(name, shape, elements)
        ours, cpus = (count(case.to(d, True), d, most=2**30) for d in ("ocl", "cpu"))
        ours["difference"] = distance(ours.pop("numbers"), cpus["numbers"])
        print(json.dumps([name, ours]))
"""


def test_launches_and_bytes_stay_near_what_an_op_needs():
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        cwd=Path(__file__).parents[3] / "benchmarks",
        env=os.environ | {"ANYGPU_DEV_PROFILE": "rx580", "ANYGPU_TUNE": "off"},
    )
    reports = list(map(json.loads, output.splitlines()))
    assert len(reports) == 2 * len(LIMITS)
    for name, report in reports:
        _, launches, passes = LIMITS[name]
        assert report["difference"] < 1e-5 and not report["host_fallbacks"], name
        assert 0 < report["kernels_launched"] <= launches, name
        assert report["bytes_touched"] <= passes * report["bytes_needed"], name


def test_marking_many_places_with_one_value_needs_no_sort(python):
    program = """import anygpu, torch
places, seen = torch.randint(9000, (20000,)), torch.zeros(9000, dtype=torch.bool)
ours = seen.to("ocl")
ours[places.to("ocl")] = seen[places] = True
assert torch.equal(ours.cpu(), seen)
print(anygpu.stats()["kernels_launched"])"""
    launches = python("-c", program, ANYGPU_DEV_PROFILE="rx580", _ANYGPU_TORCH=1).stdout
    assert 0 < int(launches) <= 6


def test_lu_takes_four_columns_in_a_launch_and_two_matrices_of_room(python):
    program = """import anygpu, torch
matrix = torch.randn(1024, 1024).to("ocl")
assert torch.linalg.lu_factor(matrix)[0].isfinite().all()
print(anygpu.stats()["kernels_launched"], torch.ocl.max_memory_allocated() / matrix.nbytes)"""
    output = python("-c", program, ANYGPU_DEV_PROFILE="rx580", _ANYGPU_TORCH=1).stdout
    launches, matrices = map(float, output.split())
    assert 1024 / 4 < launches < 1024 * 2 / 3
    assert matrices < 4  # With the argument and the panels.


def test_many_small_matrices_take_no_tiles(python):
    program = """import torch
a, b = torch.randn(2, 500, 4, 4)
torch.testing.assert_close((a.to("ocl") @ b.to("ocl")).cpu(), a @ b)"""
    plan = python("-c", program, ANYGPU_DEV_PROFILE="rx580", _ANYGPU_TORCH=1, ANYGPU_DEBUG="plan")
    assert "reduce_mul_add" in plan.stderr and "contract" not in plan.stderr


def test_eigh_takes_two_launches_for_a_column_and_qr_one(python):
    program = """import anygpu, torch
matrix = torch.randn(512, 512).to("ocl")
for function in (torch.linalg.eigvalsh, lambda x: torch.geqrf(x)[0]):
    before = anygpu.stats()["kernels_launched"]
    assert function(matrix).isfinite().all()
    print(anygpu.stats()["kernels_launched"] - before)"""
    output = python("-c", program, ANYGPU_DEV_PROFILE="rx580", _ANYGPU_TORCH=1).stdout
    eigh, qr = (int(launches) / 512 for launches in output.split())
    assert 2 < eigh < 3 and 1 < qr < 1.5


def test_bags_and_segments_need_no_sort(python):
    program = """import torch
table, indices = torch.randn(500, 8), torch.randint(500, (5000,))
edges = torch.tensor([0, 0, 1, 4000, *range(4001, 5001, 3)])

def all_of(table, indices, edges):
    bags = [
        torch.nn.functional.embedding_bag(
            indices, table, edges, mode=mode, include_last_offset=True, padding_idx=padding
        )
        for mode in ("mean", "max") for padding in (None, 3)
    ]
    return *bags, torch.segment_reduce(table[indices], "min", offsets=edges)

found = all_of(table.to("ocl"), indices.to("ocl"), edges.to("ocl"))
torch.testing.assert_close(found, all_of(table, indices, edges), check_device=False)"""
    plan = python("-c", program, ANYGPU_DEV_PROFILE="rx580", _ANYGPU_TORCH=1, ANYGPU_DEBUG="plan")
    assert "[1,157,8]" in plan.stderr and "loop" not in plan.stderr and "repeat" not in plan.stderr


def test_a_long_map_of_an_odd_size_has_vectors_and_a_tail(python):
    program = """import torch
x = torch.randn(1025, 1027)
assert torch.equal(x.to("ocl").mul_(2).cpu(), x * 2)"""
    plan = python("-c", program, ANYGPU_DEV_PROFILE="rx580", _ANYGPU_TORCH=1, ANYGPU_DEBUG="plan")
    assert "<1029 x 256>" in plan.stderr


@pytest.mark.parametrize("settings", [{}, {"ANYGPU_DEV_PROFILE": "rx580"}])
def test_a_long_reduction_may_read_nothing_but_numbers_from_the_host(python, settings):
    program = """import anygpu, torch
def reductions(device):
    places = torch.arange(0, 6 << 21, 6, device=device)
    marks = torch.zeros(6 << 21, dtype=torch.int8, device=device).index_fill_(0, places, 1)
    del places
    counted = torch.arange(3, 3 + (1 << 22), device=device).view(-1, 1024).sum(1)
    return marks[-12:].tolist(), counted.tolist()
assert reductions("ocl") == reductions("cpu") and anygpu.stats()["kernels_launched"]"""
    python("-c", program, _ANYGPU_TORCH=1, **settings)
