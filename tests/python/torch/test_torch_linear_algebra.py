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
    torch.testing.assert_close(
        factors[2].cpu(), torch.linalg.lu_factor(matrices[2])[0], atol=1e-3, rtol=0
    )


def test_cholesky_and_its_solve_take_launches_by_the_block():
    x, b = torch.randn(256, 256), torch.randn(256, 3)
    matrix = x @ x.T + 50 * torch.eye(256)
    before = anygpu.stats()["kernels_launched"]
    found = torch.cholesky_solve(b.to("ocl"), torch.linalg.cholesky(matrix.to("ocl"))).cpu()
    assert anygpu.stats()["kernels_launched"] - before < 100
    torch.testing.assert_close(found, torch.linalg.solve(matrix, b), atol=1e-5, rtol=1e-4)


def assert_orthonormal(columns, tolerance):
    identity = torch.eye(columns.shape[-1], dtype=columns.dtype).expand(*columns.shape[:-2], -1, -1)
    torch.testing.assert_close(columns.mH @ columns, identity, atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 100, 70), torch.float32), ((53, 130), torch.complex64), ((450, 50), torch.float32)],
)
def test_qr_is_lapacks(shape, dtype):
    matrix = torch.randn(shape, dtype=dtype)
    found = torch.linalg.qr(matrix.to("ocl"))
    torch.testing.assert_close(
        found, torch.linalg.qr(matrix), check_device=False, atol=5e-5, rtol=0
    )


def with_values(values, rows, dtype):
    left, right = (
        torch.linalg.qr(torch.randn(n, len(values), dtype=dtype))[0] for n in (rows, len(values))
    )
    return (left * values).to(dtype) @ right.mH


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_svd_of_even_graded_and_deficient_matrices(dtype):
    spectra = torch.ones(70), torch.logspace(0, -9, 70), (torch.arange(70) < 9) * torch.rand(70)
    matrices = torch.stack([with_values(values, 90, dtype) for values in spectra])
    left, values, right = (one.cpu() for one in torch.linalg.svd(matrices.to("ocl"), False))
    torch.testing.assert_close(values, torch.linalg.svdvals(matrices), atol=3e-6, rtol=0)
    torch.testing.assert_close(left * values[:, None] @ right, matrices, atol=3e-6, rtol=0)
    assert_orthonormal(left, 5e-6)
    assert_orthonormal(right, 5e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 5e-6), (torch.float64, 1e-13)])
def test_eigh_of_spread_and_of_repeated_values(dtype, tolerance):
    wanted = torch.stack([torch.linspace(-1, 1, 75), (torch.arange(75) // 25) / 2]).to(dtype)
    basis = torch.linalg.qr(torch.randn(2, 75, 75, dtype=dtype))[0]
    matrices = basis * wanted[:, None] @ basis.mT
    before = anygpu.stats()["kernels_launched"]
    values, vectors = (one.cpu() for one in torch.linalg.eigh(matrices.to("ocl")))
    assert anygpu.stats()["kernels_launched"] - before < 1500
    torch.testing.assert_close(values, wanted, atol=tolerance, rtol=0)
    torch.testing.assert_close(
        vectors * values[:, None] @ vectors.mT, matrices, atol=tolerance, rtol=0
    )
    assert_orthonormal(vectors, tolerance)
