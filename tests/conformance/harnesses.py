"""JAX's test harnesses, each run on the default device and held against JAX on the CPU."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.internal_test_util import test_harnesses

# Of an element's size, plus of the typical size in its array.
TOLERANCES = {"bfloat16": 2**-6, "float16": 2**-9, "float32": 1e-5, "complex64": 1e-5}


def run_on(device, harness, arguments):
    with jax.default_device(device):
        results = jax.jit(harness.dyn_fun)(*jax.device_put(arguments, device))
    return [
        np.asarray(jax.random.key_data(r) if jnp.issubdtype(r.dtype, jax.dtypes.prng_key) else r)
        for r in jax.tree.leaves(results)
    ]


def assert_close(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = TOLERANCES[expected.dtype.name]
    wide = "complex128" if expected.dtype.kind == "c" else "float64"
    actual, expected = actual.astype(wide), expected.astype(wide)
    sizes = np.abs(expected[np.isfinite(expected)])
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 0
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * typical)


def adjoint(matrix):
    return matrix.conj().swapaxes(-1, -2)


def assert_zero(difference, like, tolerance=1e-5):
    limit = tolerance * np.linalg.norm(like, axis=(-1, -2))
    assert np.all(np.linalg.norm(difference, axis=(-1, -2)) <= limit)


def assert_orthonormal(columns):
    identity = np.eye(columns.shape[-1])
    assert_zero(adjoint(columns) @ columns - identity, identity)


# Vectors are settled only up to their phase, so these check what defines them.


def check_eigh(harness, matrix, ours, theirs):
    vectors, values = ours
    matrix = matrix if harness.params["lower"] else adjoint(matrix)
    matrix = np.tril(matrix, -1) + adjoint(np.tril(matrix, -1)) + np.tril(np.triu(matrix)).real
    assert_close(values, theirs[1])
    assert_orthonormal(vectors)
    assert_zero(matrix @ vectors - vectors * values[..., None, :], matrix)


def check_svd(harness, matrix, ours, theirs):
    assert_close(ours[0], theirs[0])
    if harness.params["compute_uv"]:
        values, left, right = ours
        assert_orthonormal(left)
        assert_orthonormal(adjoint(right))
        rank = values.shape[-1]
        product = (left[..., :rank] * values[..., None, :]) @ right[..., :rank, :]
        assert_zero(product - matrix, matrix)


def check_eig(harness, matrix, ours, theirs):
    values, *vectors = ours
    if values.size == 0:
        return
    distances = np.abs(values[..., :, None] - theirs[0][..., None, :])
    for axis in (-1, -2):
        assert_zero(distances.min(axis)[..., None], matrix)
    sides = [(adjoint(matrix), values.conj())] * harness.params["compute_left_eigenvectors"]
    sides += [(matrix, values)] * harness.params["compute_right_eigenvectors"]
    for (side, factors), columns in zip(sides, vectors, strict=True):
        np.testing.assert_allclose(np.linalg.norm(columns, axis=-2), 1, 1e-5)
        assert_zero(side @ columns - columns * factors[..., None, :], matrix)


def check_cholesky(harness, matrix, ours, theirs):
    """The inputs are so ill-conditioned that two right factors differ, but not their products."""
    factor, expected = (np.tril(results[0].astype("complex128")) for results in (ours, theirs))
    np.testing.assert_array_equal(np.isnan(factor), np.isnan(expected))
    factor, expected = np.nan_to_num(factor), np.nan_to_num(expected)
    product = expected @ adjoint(expected)
    assert_zero(factor @ adjoint(factor) - product, product, TOLERANCES[matrix.dtype.name])


# These leave the order of ties open.


def check_top_k(harness, operand, ours, theirs):
    values, indices = ours
    np.testing.assert_array_equal(values, theirs[0])
    np.testing.assert_array_equal(np.take_along_axis(operand, indices, -1), values)
    assert np.diff(np.sort(indices)).all()


def check_sort(harness, operand, ours, theirs):
    keys = harness.params["num_keys"]
    if not harness.params["is_stable"] and keys < len(ours):
        order = [
            np.lexsort(results[::-1], harness.params["dimension"]) for results in (ours, theirs)
        ]
        ours, theirs = (
            results[:keys]
            + [np.take_along_axis(r, by, harness.params["dimension"]) for r in results[keys:]]
            for results, by in zip((ours, theirs), order, strict=True)
        )
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected)


CHECKS = {
    "approx_top_k": check_top_k,
    "cholesky": check_cholesky,
    "eig": check_eig,
    "eigh": check_eigh,
    "sort": check_sort,
    "svd": check_svd,
}


@pytest.mark.parametrize("harness", test_harnesses.all_harnesses, ids=lambda h: h.fullname)
def test(harness):
    if any(
        limit.skip_run and limit.filter("cpu", harness.dtype) for limit in harness.jax_unimplemented
    ):
        pytest.skip("JAX's CPU backend crashes on it")
    cpu = jax.devices("cpu")[0]
    with jax.default_device(cpu):
        arguments = harness.dyn_args_maker(np.random.RandomState(zlib.crc32(harness.name.encode())))
    theirs = run_on(cpu, harness, arguments)
    ours = run_on(jax.devices()[0], harness, arguments)
    assert [(r.dtype, r.shape) for r in ours] == [(r.dtype, r.shape) for r in theirs]
    if check := CHECKS.get(harness.group_name):
        check(harness, np.asarray(arguments[0]), ours, theirs)
        return
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected)
