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


def hard_symmetric(size, dtype):
    """Zeros, equal values, values in close pairs, weak couplings, and extreme scales."""
    i, x = torch.arange(size).double(), torch.randn(size, size, dtype=dtype)

    def tridiagonal(diagonal, couplings):
        return (diagonal.diag() + couplings.diag(1) + couplings.diag(-1)).to(dtype)

    ones, weak = torch.ones(size - 1), torch.where(i[1:] % 21 == 0, 1e-6, 1)
    plain = [x * 0, x * 0 + 1, torch.eye(size), (x + x.mH) * 1e30, (x + x.mH) * 1e-30]
    pairs = [tridiagonal((i - size // 2).abs(), ones), tridiagonal((i % 21 - 10).abs(), weak)]
    return torch.stack(plain + pairs)


@pytest.mark.parametrize(
    ("size", "dtype"), [(20, torch.float32), (300, torch.float32), (45, torch.complex64)]
)
def test_eigh_of_hard_matrices(size, dtype):
    matrices = hard_symmetric(size, dtype)
    values, vectors = (one.cpu() for one in torch.linalg.eigh(matrices.to("ocl")))
    wide = matrices.cdouble()
    wanted = torch.linalg.eigvalsh(wide)
    # LAPACK's tests count errors in this unit.
    unit = size * torch.finfo(dtype).eps * wanted.abs().amax(-1)
    assert ((values - wanted).abs().amax(-1) <= unit / 2).all()
    residuals = wide @ vectors.cdouble() - vectors * values[:, None].double()
    assert (residuals.abs().amax((1, 2)) <= unit / 2).all()
    assert_orthonormal(vectors, size * torch.finfo(dtype).eps)


def test_eigh_keeps_a_matrix_that_is_not_finite_apart_and_a_diagonal_exact():
    matrices = torch.stack([torch.full((40, 40), torch.nan), (torch.arange(40.0) - 5).diag()])
    values, vectors = (one.cpu() for one in torch.linalg.eigh(matrices.to("ocl")))
    assert values[0].isnan().all() and torch.equal(values[1], matrices[1].diagonal())
    torch.testing.assert_close(vectors[1].abs(), torch.eye(40))


@pytest.mark.parametrize("size", [30, 200])
def test_factors_stay_orthogonal_where_rounding_errors_die_away(size):
    ones = torch.ones(size, size, device="ocl")
    assert_orthonormal(torch.linalg.qr(ones)[0].cpu(), 2e-5)
    assert_orthonormal(torch.linalg.svd(ones)[0].cpu(), 2e-5)


def test_qr_of_columns_of_extreme_sizes():
    matrix, sizes = torch.randn(60, 50), torch.logspace(-36, 36, 50)
    q, r = (one.cpu() for one in torch.linalg.qr((matrix * sizes).to("ocl")))
    torch.testing.assert_close((q, r / sizes), tuple(torch.linalg.qr(matrix)), atol=5e-5, rtol=0)


def test_eig_takes_a_few_launches_for_a_step():
    eye = torch.eye(50)
    matrices = torch.stack([torch.randn(50, 50), eye.roll(1, 0), eye + eye.roll(1, 1).triu()])
    before = anygpu.stats()["kernels_launched"]
    values, vectors = (one.cpu() for one in torch.linalg.eig(matrices.to("ocl")))
    assert anygpu.stats()["kernels_launched"] - before < 50 * 50
    torch.testing.assert_close(
        matrices.cfloat() @ vectors, vectors * values[:, None], atol=3e-5, rtol=0
    )
    distances = (values[:, None] - torch.linalg.eigvals(matrices)[..., None]).abs()
    assert distances.amin(-1).max() < 1e-4


@pytest.mark.parametrize("shape", [(90, 40), (40, 90)])
@pytest.mark.parametrize("least", [1e-3, 1e-7])
def test_least_squares_leaves_out_what_is_below_the_rank(shape, least):
    matrix = with_values(torch.tensor([1.0] * 39 + [least]), 90, torch.float32)
    matrix, b = matrix if shape[0] == 90 else matrix.T, torch.randn(shape[0], 2)
    found = torch.linalg.lstsq(matrix.to("ocl"), b.to("ocl"))
    wanted = torch.linalg.lstsq(matrix.double(), b.double(), 1e-5, driver="gelsd")
    assert found.rank.item() == wanted.rank
    assert (found.solution.cpu() - wanted.solution).norm() < 2e-3 * wanted.solution.norm()
