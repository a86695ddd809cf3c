"""One custom op in each framework."""

import re
import runpy

import anygpu
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

SOURCE = """function (X[N, K], W[K, M]) -> (Y, Positive) {
    Sum[n, m: N, M] = +(X[n, k] * W[k, m]);
    Y = tanh(Sum);
    Positive = Sum > 0;
}"""
layer = anygpu.tile(SOURCE)
X, W = (np.random.default_rng(0).uniform(-1, 1, s).astype("float32") for s in [(6, 5), (5, 4)])


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, equal_nan=False)


def test_numpy_needs_no_framework(python):
    program = f"""
import anygpu, numpy as np, sys
x = np.arange(30, dtype=">f4").reshape(5, 6).T / 99
y, positive = anygpu.tile({SOURCE!r})(x, x[:5, ::2].astype(">f4"))
np.testing.assert_allclose(y, np.tanh(x @ x[:5, ::2]), rtol=1e-5)
assert positive.dtype == bool and positive.all() and anygpu.stats()["kernels_launched"] > 0
assert not {{"jax", "keras", "tensorflow", "torch"}} & set(sys.modules)
"""
    python("-c", program)


@pytest.mark.usefixtures("all_on_device")
def test_jax_runs_it_eagerly_and_maps_and_differentiates_it():
    y, positive = layer(jnp.asarray(X), W)
    assert y.devices() == {jax.devices("ocl")[0]}
    assert_close(y, np.tanh(X @ W))
    np.testing.assert_array_equal(positive, X @ W > 0)
    gradient = jax.grad(lambda w: layer(X, w)[0].sum())(W)
    assert_close(gradient, X.T @ (1 - np.tanh(X @ W) ** 2))
    many = np.stack([X, 2 * X], 1)
    assert_close(jax.vmap(layer, (1, None))(many, W)[0], np.tanh(many.swapaxes(0, 1) @ W))
    hessian = jax.jit(jax.hessian(lambda w: layer(X, w)[0].sum()))(W)
    with jax.default_device(jax.devices("cpu")[0]):
        assert_close(hessian, jax.jit(jax.hessian(lambda w: jnp.tanh(X @ w).sum()))(W))


@pytest.mark.usefixtures("all_on_device")
def test_pytorch_records_it_with_two_orders_of_gradients():
    def results(function, device):
        x = torch.tensor(X.T.copy(), device=device).T
        w = torch.tensor(W, device=device, requires_grad=True)
        y = function(x, w)
        (first,) = torch.autograd.grad(y.square().sum(), w, create_graph=True)
        (second,) = torch.autograd.grad(first.square().sum(), w)
        x.zero_()  # The tape has not run yet, and must not see this.
        return torch.cat([y, first, second]).detach().cpu()

    ours = results(lambda x, w: layer(x, w)[0], "ocl")
    assert_close(ours, results(lambda x, w: (x @ w).tanh(), "cpu"))


@pytest.mark.usefixtures("all_on_device")
def test_pytorch_runs_it_in_one_program_with_its_neighbours():
    x, w = torch.tensor(X, device="ocl"), torch.tensor(W, device="ocl")
    torch.ocl.synchronize()
    programs = anygpu.stats()["programs_run"]
    assert_close((layer(x + 1, w)[0] * 2).cpu(), np.tanh((X + 1) @ W) * 2)
    assert anygpu.stats()["programs_run"] == programs + 1


def test_arrays_on_the_cpu_are_refused():
    with pytest.raises(ValueError, match="takes tensors on 'ocl', not on 'cpu'"):
        layer(torch.tensor(X), W)
    with pytest.raises(ValueError, match="runs only on anygpu's device"):
        layer(jax.device_put(X, jax.devices("cpu")[0]), W)


def test_the_example_finds_the_centres(root, capsys, on_device):
    with on_device():
        runpy.run_path(root / "examples/tile_op.py", run_name="__main__")
    before, after = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert after < 0.7 < 5 < before


def test_the_documented_functions_run(root, on_device):
    sources = re.findall(r"(?s)```tile\n(.*?)```", (root / "docs/custom-ops.md").read_text())
    pooling, convolution, softmax = map(anygpu.tile, sources)
    ones = np.ones((1, 3, 2), "float32")
    with on_device():
        assert [x[0, :, 0].tolist() for x in pooling(ones, 2)] == [[1, 1], [1, 2, 3], [1, 0] * 3]
        assert convolution(ones, np.ones((3, 1, 2), "float32"))[0, :, 1].tolist() == [2, 1, 2]
        assert_close(softmax(X), (X > 0) * np.exp(X) / np.exp(X).sum(1, keepdims=True))
