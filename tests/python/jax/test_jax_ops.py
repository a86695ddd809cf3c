"""JAX's ops on our device against JAX on the CPU."""

import anygpu
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, dtype="float32")


def integers(low, high, *shape, dtype="int32"):
    return np.random.default_rng(sum(shape)).integers(low, high, shape).astype(dtype)


def with_gradients(function):
    def both(*arguments):
        result, pull_back = jax.vjp(function, *arguments)
        return result, pull_back(
            jnp.cos(jnp.arange(result.size, dtype=result.dtype)).reshape(result.shape)
        )

    return both


def convolution(strides=(1, 1), padding="SAME", layout=("NHWC", "HWIO", "NHWC"), **options):
    return with_gradients(
        lambda x, w: lax.conv_general_dilated(
            x, w, strides, padding, dimension_numbers=layout, **options
        )
    )


def pooling(start, combine, size, stride, padding):
    window, strides = (1, size, size, 1), (1, stride, stride, 1)
    return with_gradients(lambda x: lax.reduce_window(x, start, combine, window, strides, padding))


def recurrence(xs, w):
    return lax.scan(lambda h, x: (jnp.tanh(h @ w + x),) * 2, jnp.zeros_like(xs[0]), xs)[1]


def collatz(n):
    def step(state):
        n, steps = state
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))


def draws(seed):
    first, second = jax.random.split(jax.random.key(seed))
    return (
        jax.random.bits(first, (7,), "uint8"),
        jax.random.uniform(first, (5, 3)),
        jax.random.normal(first, (50,)),
        jax.random.truncated_normal(second, -2, 2, (33,)),
        jax.random.randint(second, (9,), 0, 100),
        jax.random.permutation(first, 20),
    )


ACTIVATIONS = [jax.nn.gelu, jax.nn.silu, jax.nn.elu, jax.nn.softplus, jax.scipy.special.erf]
CASES = {
    "conv": (convolution(), normal(2, 9, 9, 5), normal(3, 3, 5, 7)),
    "conv_strided": (convolution((2, 3)), normal(2, 10, 11, 4), normal(3, 5, 4, 8)),
    "conv_1x1_strided": (convolution((2, 2)), normal(2, 8, 7, 8), normal(1, 1, 8, 16)),
    "conv_dilated": (
        convolution((2, 1), rhs_dilation=(2, 2)),
        normal(1, 11, 9, 3),
        normal(3, 3, 3, 4),
    ),
    "conv_transposed": (
        convolution(padding=[(2, 1)] * 2, lhs_dilation=(2, 2)),
        normal(2, 5, 5, 4),
        normal(3, 3, 4, 6),
    ),
    "conv_grouped": (convolution(feature_group_count=2), normal(2, 6, 6, 8), normal(3, 3, 4, 10)),
    "conv_depthwise": (
        convolution((2, 2), feature_group_count=8),
        normal(2, 9, 8, 8),
        normal(3, 3, 1, 16),
    ),
    "conv_nchw": (
        convolution(layout=("NCHW", "OIHW", "NCHW")),
        normal(2, 4, 7, 8),
        normal(6, 4, 3, 3),
    ),
    "max_pool_with_ties": (pooling(-np.inf, lax.max, 3, 2, "SAME"), normal(2, 9, 8, 3).round()),
    "average_pool": (pooling(0.0, lax.add, 2, 2, "VALID"), normal(2, 9, 8, 4)),
    "einsum": (
        with_gradients(lambda a, b: jnp.einsum("bhqd,bkhd->hbqk", a, b)),
        normal(2, 3, 5, 8),
        normal(2, 7, 3, 8),
    ),
    "softmax_of_huge_logits": (with_gradients(jax.nn.log_softmax), 1e4 * normal(4, 300)),
    "maximum_of_recomputed_values": (
        with_gradients(lambda x, y: (x * y + 0.3).max(axis=0)),
        normal(40, 16),
        normal(16),
    ),
    "activations": (with_gradients(lambda x: sum(f(x) for f in ACTIVATIONS)), 5 * normal(101)),
    "powers_of_two": (lambda x: (jnp.exp2(x), jnp.log2(abs(x))), normal(40)),
    "argmax_and_cumsum": (lambda x: (x.argmax(1), x.argmin(0), x.cumsum(1)), normal(6, 50).round()),
    "embedding": (with_gradients(lambda table: table[np.array([[1, 3], [1, -2]])]), normal(5, 4)),
    "indexing": (
        lambda x, i: (x.at[i].add(1.0), jnp.take_along_axis(x, i[:6, None] % 4, 1), x[i, i % 4]),
        normal(6, 4),
        integers(-9, 9, 30),
    ),
    "sorting": (lambda x: (jnp.argsort(x, axis=0), lax.top_k(x, 3)), normal(37, 5).round(1)),
    "scan": (with_gradients(recurrence), normal(6, 2, 8), normal(8, 8) / 3),
    "while_and_cond": (collatz, np.int32(27)),
    "random": (draws, np.int32(7)),
    "qr": (lambda a: (jnp.linalg.qr(a), jnp.linalg.qr(a[0].T)), normal(2, 9, 5)),
    "integers": (
        lambda a, b: (a // b, a % b, a * b, a << 3),
        integers(-100, 100, 50, dtype="int8"),
        integers(1, 9, 50, dtype="int8"),
    ),
    "bits": (
        lambda x: (x.view("uint8"), x.view("float16").view("int32")),
        integers(-(2**31), 2**31, 3, 400),
    ),
    "empty": (lambda x, y: (x.sum(0) + y, x.T @ x, x * 2), normal(0, 3), normal(3)),
    "running_counts": (
        lambda x: [
            x + lax.cumsum(jnp.ones(x.shape, int), dim, bool(back))
            for dim, back in np.ndindex(2, 2)
        ],
        normal(3, 40),
    ),
    "running_totals": (
        lambda x: (x.cumsum(1), lax.cummax(x, 1, reverse=True)),
        integers(-9, 9, 3, 5000),
    ),
    "fourier": (
        lambda x: [
            jnp.fft.fft(x).real,
            jnp.fft.fft(x[:, :97]).imag,
            jnp.fft.irfft2(jnp.fft.rfft2(x) * 1j),
        ],
        normal(6, 360),
    ),
    "solvers": (
        lambda a, b: (jnp.linalg.solve(a, b), jnp.linalg.cholesky(a @ a.mT), jnp.linalg.slogdet(a)),
        normal(3, 20, 20) + 9 * np.eye(20, dtype="float32"),
        normal(3, 20, 2),
    ),
    "spectra": (lambda a: (jnp.linalg.eigvalsh(a @ a.mT), jnp.linalg.pinv(a)), normal(2, 7, 12)),
    "float8": (
        lambda x: [
            x.astype(t).view("uint8")
            for t in (jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float8_e4m3fnuz)
        ],
        normal(3000) * np.exp(3 * normal(3001)[1:]).clip(0, 50),
    ),
    "int4": (
        lambda x: (x.astype(jnp.int4), (x.astype(jnp.int4) * 3).astype("int32")),
        integers(-8, 8, 33),
    ),
    "rbg": (lambda s: jax.random.bits(jax.random.key(s, impl="rbg"), (5, 7)), 11),
    "truth_values": (lambda a: lax.clamp(a > 1, a > 0, a > -1), normal(40)),
    "constants": (
        lambda x: jnp.where(np.arange(11) % 3 == 0, x, np.linspace(0, 1, 11)),
        normal(11),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_the_cpu(name, on_device):
    function, *arguments = CASES[name]
    with on_device():
        ours = jax.jit(function)(*arguments)
    theirs = jax.jit(function)(*jax.device_put(arguments, jax.devices("cpu")[0]))
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert a.device.platform == "ocl"
        actual, expected = np.asarray(a), np.asarray(b)
        if expected.dtype.kind == "f":
            scale = np.abs(expected).max(initial=0)
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-5 * scale, False, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_reductions_start_counts_once(on_device):
    # XLA leaves this open, and its CPU backend counts it once for each part of the sum.
    total = jax.jit(lambda x, start: [lax.reduce(x, i, lax.add, [0]) for i in (3, start)])
    with on_device():
        assert total(np.ones(900, "int32"), 5) == [903, 905]


def test_uploads_take_any_strides():
    x = normal(4, 5, 6)
    for view in (x.T, x[::2, :, 1:], x[::-1], np.broadcast_to(x[0], (3, 5, 6)), x[:0], x[0, 0, 0]):
        np.testing.assert_array_equal(np.asarray(jax.device_put(view)), view)


def test_arrays_move_to_the_cpu_and_back():
    there = jax.device_put(jnp.arange(5) * 2, jax.devices("cpu")[0])
    assert jax.device_put(there + 1, jax.devices("ocl")[0]).tolist() == [1, 3, 5, 7, 9]


def test_a_donated_array_is_updated_in_place(on_device):
    x = jax.device_put(normal(1000))
    place = x.unsafe_buffer_pointer()
    with on_device():
        y = jax.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert x.is_deleted()
    assert y.unsafe_buffer_pointer() == place
    np.testing.assert_array_equal(y, normal(1000) + 1)


def test_a_new_shape_of_a_simple_op_builds_nothing():
    def known():
        return anygpu.stats()["kernels_built"] + anygpu.stats()["kernels_loaded"]

    jnp.exp(normal(3, 5))
    before = known()
    np.testing.assert_allclose(jnp.exp(normal(7, 11)), np.exp(normal(7, 11)), 1e-6)
    assert known() == before


def test_a_missing_op_names_itself_and_its_layer():
    @jax.jit
    def program(x):
        with jax.named_scope("my_layer"):
            return jax.ffi.ffi_call("of_another_library", x)(x)

    with pytest.raises(jax.errors.JaxRuntimeError, match=r"from '.*my_layer.*of_another_library"):
        program(normal(3))
    assert jnp.ones(3).sum() == 3


def test_running_out_of_memory_is_an_error_to_recover_from():
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=r"RESOURCE_EXHAUSTED.*f32\[1000000,1000000"
    ):
        jnp.ones((10**6, 10**6))
    assert jnp.ones(3).sum() == 3
