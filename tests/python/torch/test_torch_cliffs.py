"""Each family of ops, with its gradient, at one size and at ten times that, for an RX 580."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "benchmarks/compare_ops.py"
# The shape; the most launches; and the most bytes moved, over those of the inputs and results.
LIMITS = {
    "topk": ("long_row", 1000, 1000),
    "argsort": ("long_row", 1000, 1000),
    "cumsum": ("long_row", 1000, 1000),
    "index_add": ("equal_indices", 1000, 1000),
    "nn.functional.embedding": ("even", 1000, 1000),
    "unfold": ("even", 1000, 1000),
    "fft.rfft": ("many_rows", 1000, 1000),
    "linalg.cholesky": ("many_rows", 1000, 1000),
    "nn.functional.bilinear": ("even", 1000, 1000),
}


@pytest.mark.parametrize("shape", sorted({shape for shape, *_ in LIMITS.values()}))
def test_launches_and_bytes_stay_near_what_an_op_needs(shape):
    names = [name for name, limits in LIMITS.items() if limits[0] == shape]
    command = [sys.executable, SCRIPT, "|".join(names), "--shapes", shape, "--peer", "cpu"]
    output = subprocess.check_output(
        [*command, "--elements", "20000", "200000", "--untimed"],
        env=os.environ | {"ANYGPU_DEV_PROFILE": "rx580", "ANYGPU_TUNE": "off"},
        text=True,
    )
    reports = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert {report["op"] for report in reports} == set(names)
    for report in reports:
        _, launches, passes = LIMITS[report["op"]]
        assert report["difference"] < 1e-5 and not report["host_fallbacks"], report
        assert 0 < report["kernels_launched"] <= launches, report
        assert report["bytes_touched"] <= passes * report["bytes_needed"], report
