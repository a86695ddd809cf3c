"""What JAX programs lean on besides ops: callbacks, several devices, threads."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import anygpu
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax import lax
from jax.experimental import io_callback


def test_prints_keep_their_order_in_loops_and_branches(capsys, on_device):
    @jax.jit
    def count(n):
        def step(i, total):
            jax.debug.print("step {}", i, ordered=True)
            lax.cond(i == 1, lambda: jax.debug.print("total {}", total), lambda: None)
            return total + 10

        return lax.fori_loop(0, n, step, 0)

    with on_device():
        assert count(3) == 30
    jax.effects_barrier()
    assert capsys.readouterr().out.splitlines() == ["step 0", "step 1", "total 10", "step 2"]


def test_callbacks_give_results_and_may_use_the_device(on_device):
    seen = []

    @jax.jit
    def program(x):
        y = jax.pure_callback(lambda a: jnp.sort(jax.device_put(a, jax.devices()[0])), x, x * 2)
        io_callback(lambda a: seen.append(a.tolist()), None, y, ordered=True)
        return y + 1

    with on_device():
        assert program(jnp.array([3.0, 1, 2])).tolist() == [3, 5, 7]
    assert seen == [[2, 4, 6]]


@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda x: 1 // 0, "ZeroDivisionError"), (lambda x: x[:2], r"gave float32\[2\]")],
)
def test_a_failing_callback_is_an_error_to_recover_from(function, words):
    with pytest.raises(jax.errors.JaxRuntimeError, match=words):
        jax.jit(lambda x: jax.pure_callback(function, x, x))(jnp.ones(3))
    assert jnp.ones(3).sum() == 3


def test_memory_stats_follow_arrays():
    device = jax.devices()[0]
    x = jax.device_put(np.ones(2**20, "float32")).block_until_ready()
    held = device.memory_stats()
    x.delete()
    assert held["bytes_in_use"] - device.memory_stats()["bytes_in_use"] == 2**22
    assert held["bytes_limit"] >= held["peak_bytes_in_use"] >= held["bytes_in_use"]
    assert held["pool_bytes"] >= held["bytes_in_use"]
    known = {"bytes_in_use", "peak_bytes_in_use", "bytes_limit", "pool_bytes"}
    assert {value for name, value in held.items() if name not in known} <= {-1}  # For "not known".


def test_the_analyses_of_a_compiled_function_are_what_a_run_takes():
    def step(w, x):
        return w + jnp.tanh(x @ w).T @ x

    w, x = jnp.ones((64, 64)), jnp.ones((512, 64))
    compiled = jax.jit(step, donate_argnums=0).lower(w, x).compile()
    costs, memory = compiled.cost_analysis(), compiled.memory_analysis()
    assert costs["flops"] == 2 * 2 * x.size * 64 + x.size + w.size
    assert memory.argument_size_in_bytes == w.nbytes + x.nbytes
    assert memory.output_size_in_bytes == memory.alias_size_in_bytes == w.nbytes
    assert memory.temp_size_in_bytes >= x.nbytes
    assert memory.peak_memory_in_bytes == w.nbytes + x.nbytes + memory.temp_size_in_bytes
    before = anygpu.stats()["bytes_touched"]
    compiled(w, x)
    assert anygpu.stats()["bytes_touched"] - before == costs["bytes accessed"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool"])
def test_dlpack_goes_both_ways(dtype):
    import torch

    x = jnp.arange(3).astype(dtype)
    theirs = torch.from_dlpack(x)
    assert theirs.tolist() == x.tolist() and str(theirs.dtype) == f"torch.{dtype}"
    for back in (jnp.from_dlpack(x), jnp.from_dlpack(theirs, device=x.device)):
        assert back.device == x.device and back.tolist() == x.tolist()
    theirs.zero_()
    assert x.any() and np.asarray(x).any()
    with pytest.raises(BufferError, match="needs a copy"):
        x.__dlpack__(copy=False)


def test_a_callbacks_function_lives_as_long_as_its_program():
    class Doubler:
        def __call__(self, x):
            return x * 2

    function, x = Doubler(), jnp.ones(3)
    alive = weakref.ref(function)
    compiled = jax.jit(lambda x, f=function: jax.pure_callback(f, x, x)).lower(x).compile()
    executable = compiled.runtime_executable()
    del function, compiled
    jax.clear_caches()
    gc.collect()
    assert executable.execute([x])[0].tolist() == [2, 2, 2]
    del executable
    jax._src.lib._jax.collect_garbage()
    gc.collect()
    assert alive() is None


def test_nothing_that_jax_can_ask_aborts_the_process(python):
    program = """
import contextlib, pickle, jax, jax.numpy as jnp
from jax.experimental import serialize_executable, topologies
x = jnp.ones(3) + 1
compiled = jax.jit(lambda x: x * 2).lower(x).compile()
executable, device = compiled.runtime_executable(), x.device
with jax.profiler.trace("trace"):
    compiled(x).block_until_ready()
assert jax.profiler.device_memory_profile() and executable.size_of_generated_code_in_bytes() > 0
for use in (
    lambda: serialize_executable.serialize(compiled),
    lambda: topologies.get_topology_desc("", "ocl"),
    lambda: jax._src.lib.xla_client.get_topology_for_devices([device]).platform,
    lambda: pickle.dumps(x),
    lambda: jax.dlpack.from_dlpack(x),
    lambda: memoryview(x),
    lambda: device.client.get_default_layout(x.dtype, x.shape, device),
    lambda: jax.device_put(x, x.format),
):
    with contextlib.suppress(Exception):
        use()
for one in (x, device, device.default_memory(), device.client, compiled, executable):
    for name in dir(one):
        is_public = not name.startswith("_") and name != "delete"
        if is_public or "dlpack" in name or "array" in name:
            with contextlib.suppress(Exception):
                getattr(one, name)()
assert x.tolist() == [2, 2, 2]
"""
    python("-c", program)


def test_a_product_sums_in_halves_only_if_its_algorithm_says_so(python):
    program = """
import sys, jax, numpy as np
x = np.ones((512, 512), "float16")
for algorithm in (None, "F16_F16_F32", "F16_F16_F16"):
    print("ALGORITHM", file=sys.stderr, flush=True)
    jax.jit(lambda x: jax.numpy.dot(x, x, precision=algorithm)).lower(x).compile()
"""
    said = python("-c", program, ANYGPU_DEV_PROFILE="vega56", ANYGPU_DEBUG="kernels").stderr
    assert ["cl_khr_fp16" in part for part in said.split("ALGORITHM")[1:]] == [False, False, True]


def test_threads_share_the_device(on_device):
    def work(n):
        step = jax.jit(lambda x: lax.while_loop(lambda y: y[0] % 7 > 0, lambda y: y + 1, x + n))
        x = jnp.zeros(100 + n, "int32")
        for _ in range(20):
            x = step(x)
        return int(x.sum())

    with on_device(), ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(1, 7))) == [140 * (100 + n) for n in range(1, 7)]


def test_a_mesh_of_one_device(on_device):
    mesh = jax.make_mesh((1,), ("i",))
    total = jax.shard_map(
        lambda x: lax.psum(x, "i") + 1, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P()
    )
    x = jax.device_put(np.arange(3), jax.NamedSharding(mesh, jax.P("i")))
    with on_device():
        assert jax.jit(total)(x).tolist() == [1, 2, 3]


def test_each_of_several_devices_is_usable(python):
    program = """
import jax, numpy as np, pytest
first, second = jax.devices()
x = jax.device_put(np.ones(2**18, "float32"), second) * 2
assert x.device == second and first.memory_stats()["bytes_in_use"] == 0
y = jax.device_put(x, first) + 1
assert y.device == first and (x.sum(), y.sum()) == (2**19, 3 * 2**18)
spread = jax.device_put(np.ones(4), jax.NamedSharding(jax.make_mesh((2,), ("i",)), jax.P("i")))
with pytest.raises(Exception, match="runs on one device"):
    spread + 1
"""
    python("-c", program, POCL_DEVICES="pthread pthread", ANYGPU_DEVICE="portable computing")


def test_a_flax_model_trains_with_optax_as_on_the_cpu(on_device):
    class Net(nnx.Module):
        def __init__(self, rngs):
            self.conv = nnx.Conv(1, 4, (3, 3), rngs=rngs)
            self.norm = nnx.BatchNorm(4, rngs=rngs)
            self.drop = nnx.Dropout(0.1, rngs=rngs)
            self.out = nnx.Linear(4 * 36, 2, rngs=rngs)

        def __call__(self, x):
            return self.out(self.drop(nnx.relu(self.norm(self.conv(x)))).reshape(len(x), -1))

    images = np.random.default_rng(0).standard_normal((32, 6, 6, 1), "float32")
    labels = (images.mean((1, 2, 3)) > 0).astype("int32")

    @nnx.jit
    def step(net, optimizer):
        def loss(net):
            return optax.softmax_cross_entropy_with_integer_labels(net(images), labels).mean()

        value, gradients = nnx.value_and_grad(loss)(net)
        optimizer.update(net, gradients)
        return value

    def train():
        net = Net(nnx.Rngs(0))
        optimizer = nnx.Optimizer(net, optax.adamw(0.01), wrt=nnx.Param)
        return [float(step(net, optimizer)) for _ in range(15)]

    with on_device():
        ours = train()
    with jax.default_device(jax.devices("cpu")[0]):
        np.testing.assert_allclose(ours, train(), 1e-3)
    assert ours[-1] < ours[0] / 2
