"""CUDA kernels on the arrays of JAX, Keras and PyTorch, and on other devices."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from anygpu.cuda import RawKernel, RawModule
from numpy.testing import assert_allclose, assert_array_equal

SOURCE = """
#define EACH int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)
__global__ void grow(float* x, float* y, float a, int n) { EACH y[i] = expf(a * x[i]); }
__global__ void grow_backward(const float* x, const float* y, float a, int n, const float* dy,
                              float* dx) { EACH dx[i] = dy[i] * a * y[i]; }
__global__ void add(const float* x, float* y, int n) { EACH y[i] += x[i]; }
"""
MODULE = RawModule(code=SOURCE)
ADD = MODULE.get_function("add")
GROW = MODULE.get_function("grow", writes=["y"], backward=MODULE.get_function("grow_backward"))
X = np.linspace(-1, 1, 40, dtype=np.float32).reshape(4, 10)


def grown(x, a=0.5):
    zeros = torch.zeros_like if isinstance(x, torch.Tensor) else jnp.zeros_like
    n = np.prod(x.shape)
    return GROW(2, 32, (x, zeros(x), a, n))[0]


def test_jax(all_on_device):
    x = jnp.asarray(X)
    assert_array_equal(ADD(2, 32, (x, x, 40))[0], 2 * X)
    assert_array_equal(x, X)
    assert_allclose(jax.jit(lambda x, a: grown(x + 1, a) * 2)(x, 3.0), 2 * np.exp(3 * X + 3), 1e-5)
    assert_allclose(jax.vmap(grown)(x), np.exp(X / 2), 1e-6)
    assert_allclose(jax.jit(jax.grad(lambda x: (grown(x) ** 2).sum()))(x), np.exp(X), 1e-5)


def test_a_value_that_is_still_needed_is_not_overwritten(all_on_device):
    @jax.jit
    def both(x):
        y = jnp.sin(x)
        return jax.lax.fori_loop(0, 3, lambda _, y: ADD(2, 32, (x, y, 40))[0], y), y

    assert_allclose(both(X), [np.sin(X) + 3 * X, np.sin(X)], 1e-5)


def test_keras_trains_through_a_kernel(all_on_device):
    import keras

    grow = keras.layers.Lambda(grown, output_shape=(3,))
    first = [
        keras.Sequential([keras.Input((10,)), keras.layers.Dense(3), last])
        for last in (grow, keras.layers.Lambda(lambda x: keras.ops.exp(x / 2)))
    ]
    first[1].set_weights(first[0].get_weights())
    for model in first:
        model.compile("sgd", "mse")
        model.train_on_batch(X, X[:, :3])
    assert_allclose(first[0].get_weights()[0], first[1].get_weights()[0], 1e-5)


def test_the_tape_keeps_the_order_of_views_and_writes(all_on_device):
    def work(add, device):
        x = torch.tensor(X, device=device)
        y = x.sin()
        view, before = y[1], y * 2
        add(y[2:], y[:2])
        between = view + 1
        x.mul_(3)
        add(x[:3], y[1:])
        return torch.cat([before, between[None], y, x]).cpu()

    ours = work(lambda x, y: ADD(1, 64, (x, y, x.numel())), "ocl")
    assert_allclose(ours, work(lambda x, y: y.add_(x), "cpu"), atol=1e-6)


def test_gradients_in_pytorch(all_on_device):
    x = torch.tensor(X, device="ocl", requires_grad=True)
    (grown(x) ** 2).sum().backward()
    assert_allclose(x.grad.cpu(), np.exp(X), 1e-5)


def test_wrong_calls_are_refused():
    x, y = X.copy(), X.copy()
    freed = torch.ones(40, device="ocl").data_ptr()
    for error, words, call in (
        (TypeError, "takes 3 arguments", lambda: ADD(1, 1, (x, y))),
        (TypeError, "points to float32", lambda: ADD(1, 1, (x.astype(float), y, 1))),
        (TypeError, "n takes one value", lambda: ADD(1, 1, (x, y, "many"))),
        (TypeError, "x is a pointer", lambda: ADD(1, 1, ([1.0], y, 1))),
        (TypeError, "y is written", lambda: ADD(1, 1, (jnp.ones(1), y, 1))),
        (ValueError, "contiguous", lambda: ADD(1, 1, (x[:, ::2], y, 1))),
        (ValueError, "1,024 threads", lambda: ADD(1, (64, 32), (x, y, 1))),
        (ValueError, "on 'ocl' only", lambda: ADD(1, 1, (torch.ones(1), torch.ones(1), 1))),
        (ValueError, "not the address", lambda: ADD(1, 1, (freed, freed, 1))),
        (ValueError, "writes y", lambda: RawKernel(SOURCE, "add", writes=[0])(1, 1, (x, y, 1))),
        (
            NotImplementedError,
            "no backward",
            lambda: jax.grad(lambda x: ADD(1, 1, (x, x * 2, 1))[0].sum())(X),
        ),
    ):
        with pytest.raises(error, match=words):
            call()


def test_a_script_that_launches_through_cupy(command, tmp_path):
    (tmp_path / "script.py").write_text(f"""
import anygpu, cupy, torch
@cupy.memoize(for_each_device=True)
def kernel(name):
    return cupy.RawModule(code={SOURCE!r}, options=("--use_fast_math",)).get_function(name)
x, y = torch.arange(3000.0).cuda(), torch.ones(10, device="cuda")
with cupy.cuda.Device(x.device.index):
    arguments = [x[2990:].data_ptr(), y.data_ptr() + 8, cupy.int32(8)]
    stream = cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream)
    kernel("add")(grid=(1, 1, 1), block=(512, 1, 1), args=arguments, stream=stream)
assert y.tolist() == [1, 1, *range(2991, 2999)] and anygpu.stats()["kernels_launched"]
""")
    command("run", "--cuda-as-ocl", "script.py")


def test_the_kernels_keep_to_the_limits_of_an_old_card(python):
    tests = Path(__file__).with_name("test_cuda_kernels.py")
    chosen = "position or 1024 or barrier or warp or shuffles or atomics or mathematics"
    python("-m", "pytest", "-q", tests, "-k", chosen, ANYGPU_DEV_PROFILE="rx580")
