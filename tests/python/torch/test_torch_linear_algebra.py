"""Factorisations at sizes that take several blocks."""

import anygpu
import pytest
import torch

pytestmark = pytest.mark.usefixtures("all_on_device")


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((5, 7, 7), torch.float32),
        ((2, 100, 100), torch.float32),
        ((130, 53), torch.float64),
        ((53, 130), torch.complex64),
        ((3, 70), torch.float32),
        ((200, 9), torch.float32),
        ((530, 530), torch.float32),
    ],
)
def test_lu_has_lapacks_pivots(shape, dtype):
    matrix = torch.randn(shape, dtype=dtype)
    factors, pivots = torch.linalg.lu_factor(matrix.to("ocl"))
    order, lower, upper = (one.cpu() for one in torch.lu_unpack(factors, pivots))
    torch.testing.assert_close(order @ lower @ upper, matrix, atol=2e-4, rtol=0)
    # Rounding may decide between two rows of a large matrix.
    assert torch.equal(pivots.cpu()[..., :50], torch.linalg.lu_factor(matrix)[1][..., :50])
    assert lower.abs().max() <= (2**0.5 if dtype.is_complex else 1)


def test_lu_reports_the_first_zero_pivot_and_keeps_matrices_apart():
    matrices = torch.randn(3, 70, 70)
    matrices[0, :, 40], matrices[1, 5, 5] = 0, torch.nan
    factors, _, info = torch.linalg.lu_factor_ex(matrices.to("ocl"))
    assert info[0::2].tolist() == [41, 0]
    torch.testing.assert_close(factors[2].cpu(), torch.linalg.lu_factor(matrices[2])[0], atol=1e-3, rtol=0)


def test_cholesky_and_its_solve_take_launches_by_the_block():
    x, b = torch.randn(256, 256), torch.randn(256, 3)
    matrix = x @ x.T + 50 * torch.eye(256)
    before = anygpu.stats()["kernels_launched"]
    found = torch.cholesky_solve(b.to("ocl"), torch.linalg.cholesky(matrix.to("ocl"))).cpu()
    assert anygpu.stats()["kernels_launched"] - before < 100
    torch.testing.assert_close(found, torch.linalg.solve(matrix, b), atol=1e-5, rtol=1e-4)
