"""Tile's ops against NumPy, their gradients against JAX's on the CPU, and their mistakes."""

import functools
import re
import sys
import time

import anygpu
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view

PRODUCT = "function (A[M, K], B[K, N]) -> (C) {\n  C[i, j: M, N] = +(A[i, k] * B[k, j]);\n}"


def data(*shapes):
    random = np.random.default_rng(0)
    return [random.uniform(-0.9, 0.9, shape).astype("float32") for shape in shapes]


def on_cpu(function, *inputs):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(function)(*inputs)


def assert_close(ours, theirs):
    for actual, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


def gradients(function):
    def loss(*inputs):
        return sum(jnp.sin(x).sum() for x in jax.tree.leaves(function(*inputs)))

    return lambda *inputs: jax.grad(loss, range(len(inputs)))(*inputs)


def windows(x, size, step, fill):
    padded = np.pad(x, [(0, 0), (0, size - 1)], constant_values=fill)
    return sliding_window_view(padded, size, 1)[:, ::step]


def pooled(x, start, fn):
    return lax.reduce_window(x, start, fn, (1, 3), (1, 2), [(0, 0), (0, 2)])


def convolved(x, w):
    layouts = "NHC", "HIO", "NHC"
    return lax.conv_general_dilated(x, w, (2,), [(2, 2)], None, (2,), layouts, 2)


def convolved_in_numpy(x, w):
    taps = sliding_window_view(np.pad(x, [(0, 0), (2, 2), (0, 0)]), 5, 1)[:, ::2, :, ::2]
    sums = np.einsum("nxgck,kcgf->nxgf", taps.reshape(2, 5, 2, 2, 3), w.reshape(3, 2, 2, 3))
    return sums.reshape(2, 5, 6)


def formulas(module, x, y):
    a = module.arcsin(x) * module.arccos(y) - module.arctan(x / 2) + module.tan(y) * module.cos(x)
    b = module.sinh(x) / module.cosh(y) + module.tanh(x) ** 2 + module.sqrt(abs(y) + 1) ** x
    c = module.where(x >= y, module.maximum(x, 0), module.log(2 + module.minimum(x, y)))
    return a, b, (c / (1 + module.exp(-x)) + module.floor(3 * x) * module.sin(y)).reshape(4, 3)


# Each with its inputs' shapes, and the same in NumPy and in JAX.
CASES = {
    "product": (PRODUCT, [(5, 7), (7, 6)], np.matmul, jnp.matmul),
    "pooling": (
        """function (I[N, L]) -> (Max, Mean) {
            Max[n, x: N, (L + 1) / 2] = >(I[n, 2x + k]), k < 3;
            Sum[n, x: N, (L + 1) / 2] = +(I[n, 2 * x + k]), k < 3;
            Mean = Sum / 3;
        }""",
        [(3, 9)],
        lambda x: (windows(x, 3, 2, -np.inf).max(2), windows(x, 3, 2, 0).mean(2)),
        lambda x: (pooled(x, -np.inf, lax.max), pooled(x, 0.0, lax.add) / 3),
    ),
    "convolution": (
        """function (I[N, L, C], K[T, CI, CO]) -> (O) {
            F = CO * CI / C;
            O[n, x, g * F + f: N, (L + 1) / 2, CO] =
                +(I[n, 2 * x + 2 * k - 2, g * CI + c] * K[k, c, g * F + f]), f < F;
        }""",
        [(2, 9, 4), (3, 2, 6)],
        convolved_in_numpy,
        convolved,
    ),
    "running": (
        """function (I[N]) -> (Sum, Backwards, Product) {
            Sum[i: N] = +(I[k]), i - k < N;
            Backwards[i: N] = +(I[i + j]), j < N;
            Product[i: N] = *(I[i - j]), j < N;
        }""",
        [(6,)],
        lambda x: (x.cumsum(), x[::-1].cumsum()[::-1], x.cumprod()),
        lambda x: (x.cumsum(), lax.cumsum(x, reverse=True), x.cumprod()),
    ),
    "elementwise": (
        """function (X, Y) -> (A, B, C) {
            A = asin(X) * acos(Y) - atan(X / 2) + tan(Y) * cos(X);
            B = sinh(X) / cosh(Y) + pow(tanh(X), 2) + pow(sqrt(abs(Y) + 1), X);
            [[pid(choice)]] Chosen = X >= Y ? relu(X) : log(2 + min(X, Y));
            C = reshape(Chosen * sigmoid(X) + floor(3 * X) * sin(Y), 4, 3);
        }""",
        [(3, 4), (4,)],
        functools.partial(formulas, np),
        functools.partial(formulas, jnp),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_ops_agree_with_numpy_and_two_orders_of_gradients_with_jax(name, on_device):
    source, shapes, in_numpy, in_jax = CASES[name]
    op, inputs = anygpu.tile(source), data(*shapes)
    with on_device():
        assert_close(op(*inputs), in_numpy(*inputs))

    def two_orders(function):
        return lambda *x: (gradients(function)(*x), gradients(gradients(function))(*x))

    with on_device():
        assert_close(jax.jit(two_orders(op))(*inputs), on_cpu(two_orders(in_jax), *inputs))


@pytest.mark.usefixtures("all_on_device")
def test_forward_and_third_derivatives_hold_at_zeros_and_ties():
    op = anygpu.tile("function (I) -> (O) { P[i: 4] = *(I[i, j]); M[] = >(I[i, j]); O = P * M; }")
    x = np.array([[1, 2, 3], [0, 3, 1], [0, 0, 2], [0, 0, 0]], "float32")

    def third(function):
        first = jax.grad(lambda x: function(x).sum())
        second = jax.grad(lambda x: (first(x) * (x + 1)).sum())
        return lambda x: jax.jvp(second, [x], [x + 2])

    expected = on_cpu(third(lambda x: x.prod(1) * x.max()), x)
    assert_close(jax.jit(third(op))(x), expected)


@pytest.mark.usefixtures("all_on_device")
def test_types_numbers_and_elements_without_terms():
    op = anygpu.tile("""function (I[N], Half, Step, Fill) -> (Spread, Least, Where, Scaled, Bits) {
        Spread[Step * i: Step * N] = =(I[i]) default Fill;
        Least[i: N + 1] = <(I[i + k]), k < 2;
        Top[] = >(I[i]);
        Index = index(I, 0);
        Where[] = >(I[i] == Top[] ? Index[i]);
        Scaled = Half * N / 2.0;
        Bits = as_uint(~(I >> 1) & 6, 8);
    }""")
    x, half = np.array([4, 9, -5], "int32"), np.array([1, 2], "float16")
    expected = [
        np.array([4, 0.5, 9, 0.5, -5, 0.5], "float32"),
        np.array([4, -5, -5, 0], "int32"),
        np.array(1, "int32"),
        half * 1.5,
        (~(x >> 1) & 6).astype("uint8"),
    ]
    assert_close(op(x, half, 2, 0.5), expected)
    assert_close(anygpu.tile(PRODUCT)(*data((2, 0), (0, 3))), np.zeros((2, 3), "float32"))


@pytest.fixture
def benchmark(root, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(root / "benchmarks"), *sys.path])
    return __import__("compare_tile")


@pytest.mark.parametrize("card", ["rx580", ""])
def test_tile_gives_the_kernels_of_the_built_in_ops(benchmark, card):
    for name, (*pair, shapes) in benchmark.CASES.items():
        inputs = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
        trains = name not in ("product", "max_pool")  # JAX transposes more, and breaks ties.
        for both in [pair, map(benchmark.with_gradients, pair)][: 1 + trains]:
            ours, theirs = (benchmark.kernels_of(one, inputs, card) for one in both)
            assert ours == theirs != [], name


def test_an_op_fuses_with_what_is_around_it(benchmark):
    op, inputs = anygpu.tile(PRODUCT), data((256, 256), (256, 256))
    (kernel,) = benchmark.kernels_of(lambda a, b: jnp.tanh(op(a, b) + 1), inputs, "rx580")
    assert kernel.startswith("contract_add_tanh")


@pytest.mark.usefixtures("all_on_device")
def test_running_sums_and_pooling_touch_little_memory_at_real_sizes():
    op = anygpu.tile("""function (I[N]) -> (O) {
        Sum[i: N] = +(I[k]), i - k < N;
        O[i: N / 2] = >(Sum[2 * i + k]), k < 2;
    }""")
    x = np.ones(1 << 20, "float32")
    touched = anygpu.stats()["bytes_touched"]
    gradient = jax.jit(jax.grad(lambda x: op(x).sum()))(x)
    np.testing.assert_array_equal(gradient, np.arange(len(x) // 2, 0, -1).repeat(2))
    assert anygpu.stats()["bytes_touched"] - touched < 30 * x.nbytes


@pytest.mark.parametrize(
    "source",
    [
        "\ufeff" + PRODUCT.replace("\n", "\r\n"),
        ("// größe\n" + PRODUCT).replace("\n", "\r"),
        "\n\t" + PRODUCT.replace(" ", "\t") + "\n\n",
        PRODUCT.replace(" ", "\u00a0").replace("=", "\u200b=\u3000"),
        "# a\n" + PRODUCT.replace("{", "{ /* b\n*/") + " // c",
    ],
)
def test_source_works_as_editors_save_it(source, on_device):
    inputs = data((5, 7), (7, 6))
    with on_device():
        assert_close(anygpu.tile(source)(*inputs), np.matmul(*inputs))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("O = A + B@\n", "expected ';'"),
        ("O = A @\u2212 B;", "only the printable characters of ASCII"),
        ("@o = A;", "begins with a capital letter"),
        ("O = A; @/* B", "this comment has no end"),
        ("O = @1.2.3;", "no number"),
        ("O = /* é */\t@Z;", "Z is not defined"),
        ("@A = B;", "A is defined already"),
        ("O = @gather(A, B);", "there is no function gather"),
        ("O = @pow(A);", "pow takes 2 arguments, not 1"),
        ("O = A @+ B;", "the shapes [2, 3] and [2] do not broadcast"),
        ("O = A @<< 1;", "takes whole numbers, not f32"),
        ("O = M @/ (N - 3);", "divides by 0"),
        ("O = @assert_square(M == N);", "assertion fails"),
        ("O = @B[i];", "only a contraction has indices"),
        ("O[i: M] = @B[i];", "expected a contraction"),
        ("O[i: M] = +(@A[i]);", "1 indices for the sizes [2, 3]"),
        ("O[i: M] = +(B[i] * @A);", "A needs indices"),
        ("O[i: M] = +(B[i @* j]);", "cannot be multiplied"),
        ("O[i: M @- N] = +(B[i]);", "this size is -1"),
        ("O[i: @B] = +(B[i]);", "not of tensors"),
        ("@O[i: M] = +(B[j + k]);", "no bounds"),
        ("@O[i: M] = =(A[i, j]);", "may assign an element twice"),
    ],
)
def test_a_mistake_shows_its_line_and_a_caret(body, words):
    with pytest.raises(ValueError, match="Tile, line 2: .*" + re.escape(words)) as caught:
        source = f"function (A[M, N], B[M]) -> (O) {{\r\n{body.replace('@', '')}\r\n}}"
        anygpu.tile(source)(*data((2, 3), (2,)))
    _, line, caret = str(caught.value).split("\n")
    assert line == body.replace("@", "").strip()
    assert caret == re.sub(r"[^\t]", " ", body[: body.index("@")]) + "^"


def test_arguments_that_do_not_fit_are_named():
    op = anygpu.tile(PRODUCT)
    with pytest.raises(ValueError, match=r"this size is 3, but B is f32\[4,5\]"):
        jax.jit(op)(*data((2, 3), (4, 5)))
    with pytest.raises(ValueError, match="takes 2 inputs, not 1"):
        op(*data((2, 3)))
    with pytest.raises(ValueError, match="cannot take arrays of object"):
        op(None, None)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("(" * 30_000 + "A" + ")" * 30_000, "nested more than 128 deep"),
        ("-" * 60_000 + "A", "nested more than 128 deep"),
        ("A+" * 30_000 + "A", "nested more than 128 deep"),
        ("A" + " " * 2**20, "at most 64 KiB"),
    ],
    ids=["brackets", "signs", "sum", "spaces"],
)
def test_source_past_the_limits_is_refused_at_once(formula, words):
    start = time.process_time()
    with pytest.raises(ValueError, match=words) as caught:
        anygpu.tile(f"function (A) -> (O) {{ O = {formula}; }}")
    assert time.process_time() - start < 1
    assert len(str(caught.value)) < 500
