"""What a user sees when the driver fails. tests/driver/faulty_driver.cpp injects the faults."""

import json
import re

import pytest

START = """
import os, pathlib, anygpu, jax, jax.numpy as jnp, numpy as np, pytest
def inject(**settings):
    for name, value in settings.items():
        (pathlib.Path(os.environ["FAULT_FILES"]) / name).write_text(value)
def raises(words):
    # JAX raises the second from a function that has run before.
    return pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=words)
step = jax.jit(lambda w, n: (w + 1, jnp.outer(w, jnp.ones(n))), donate_argnums=0, static_argnums=1)
weights = step(jnp.zeros(256), 2)[0]
"""
PRODUCT = """
import anygpu, jax, numpy as np
a = np.random.default_rng(0).integers(-3, 4, (1024, 1024)).astype("float32")
np.testing.assert_array_equal(jax.jit(lambda a: a @ a - a.sum(1))(a), a @ a - a.sum(1))
assert anygpu.stats()["kernels_launched"] > 0
"""


@pytest.mark.parametrize("when", ["creation", "enqueue"])
def test_a_failed_allocation_costs_no_weights(when, install_driver, python):
    install_driver()
    program = f"""
inject(fault="no memory at {when}")
with raises(r"RESOURCE_EXHAUSTED.*out of memory on Pretend GPU.*needs 4.0 MiB.*f32.256,4096"):
    step(weights, 4096)
with raises("RESOURCE_EXHAUSTED.*4.0 MiB"):
    jax.device_put(np.ones(2**20, "f"))
weights, small = step(weights, 8)
assert (weights.sum(), small.sum()) == (512, 2048)
inject(fault="")
assert step(weights, 4096)[1].sum() == 2**21
"""
    python("-c", START + program)


def test_a_failed_build_raises_with_the_drivers_words(install_driver, python):
    install_driver()
    program = """
inject(replace="kernel void", by="kernel nonsense")
with raises("(?s)could not build.*nonsense"):
    jnp.cos(weights)
inject(replace="")
assert jnp.cos(weights - 1).sum() == 256
"""
    python("-c", START + program)


@pytest.mark.parametrize("fault", ["lost", "dropped launch"])
def test_a_lost_device_never_gives_a_stale_result(fault, install_driver, python):
    install_driver()
    program = f"""
inject(fault="{fault}")
for attempt in range(2):
    with raises("lost"):
        weights = step(weights if attempt == 0 else jnp.zeros(256), 2)[0]
        inject(fault="")
        print(np.asarray(weights))
"""
    python("-c", START + program)


def test_a_wrong_variant_of_the_contraction_is_caught_and_not_used(install_driver, python, command):
    # Only the largest block, and a sweep, have that many vectors of sums.
    install_driver(replace="r15 = madd4(", by="r15 = 1 + madd4(")
    for _ in range(2):
        said = python("-c", PRODUCT).stderr
        assert "warning: Pretend GPU failed the self-test" in said
        assert re.findall(r"runs without (.*?)\.", said) == ["staged blocks of 8x8"]
    report = json.loads(command("doctor", "--json").stdout)
    dropped = [test["dropped"] for test in report["devices"][0]["tests"] if test["problem"]]
    assert dropped == ["staged blocks of 8x8", "fused attention"]


def test_each_type_is_tested_before_its_first_use(install_driver, python):
    install_driver(replace="exp(", by="exp2(", only_in="double")
    program = """
import jax, numpy as np
jax.config.update("jax_enable_x64", True)
x = np.linspace(-3, 3, 50)
np.testing.assert_allclose(jax.numpy.exp(x), np.exp(x), 1e-14)
"""
    assert "runs without the driver's float64" in python("-c", program).stderr


def test_a_gradient_of_attention_is_tested_apart_from_attention(install_driver, python):
    # A gradient's sweep adds products of scores, which the kernel's name shows.
    weights = "*(local float4*)(shared2"
    install_driver(replace=f"= {weights}", by=f"= 2 * {weights}", only_in="_add_")
    program = """
import jax, numpy as np
q = np.random.default_rng(0).standard_normal((1, 128, 1, 16), "f")
gradient = jax.jit(jax.grad(lambda q: (jax.nn.dot_product_attention(q, q, q) ** 2).sum()))
expected = gradient(jax.device_put(q, jax.devices("cpu")[0]))
np.testing.assert_allclose(gradient(q), expected, atol=1e-3)
"""
    said = python("-c", program, ANYGPU_DEV_ATTENTION="on").stderr
    assert re.search("self-test 'float32 attention's gradient.*without fused attention", said)


@pytest.mark.parametrize(("ulps", "fault"), [(-2, "promises little"), (2, "")])
def test_quotients_round_to_the_right_whole_number(ulps, fault, install_driver, python):
    install_driver(loose=ulps, fault=fault)
    program = """
import jax, jax.numpy as jnp, numpy as np
a, b = np.meshgrid(np.arange(1, 300, dtype="f"), np.arange(1, 300, dtype="f"))
x = np.random.default_rng(0).lognormal(0, 9, (2, 10**5)).astype("f")
def results(m):
    whole = [m.floor(a * b / m.asarray(b)), m.ceil(m.asarray(a) / b), m.floor_divide(a, b)]
    return [*whole, m.floor(m.sqrt(a * a)), m.divide(*x), m.sqrt(x)]
for found, expected in zip(results(jnp), results(np)):
    np.testing.assert_array_equal(found, expected)
"""
    # A driver that promises exact quotients is caught by the self-test.
    assert ("runs without the driver's division" in python("-c", program).stderr) == (not fault)


def test_broken_local_memory_is_done_without(install_driver, python):
    install_driver(replace="barrier(CLK_LOCAL_MEM_FENCE);", by="")
    assert "runs without local memory" in python("-c", PRODUCT).stderr


def test_a_device_with_no_safe_variant_is_refused(install_driver, python, command):
    install_driver(replace="tanh(", by="sin(")
    assert "failed the self-test 'map': it gave" in python("-c", PRODUCT, status=1).stderr
    assert "FAILED" in command("doctor", status=1).stdout


def test_after_an_update_of_the_driver_no_old_binary_is_used(install_driver, python):
    driver = install_driver()

    def start():
        python("-c", START, ANYGPU_BUILDERS="1")  # What a worker has built is loaded.
        return {"build", "load"} & set(driver.take_log())

    assert "build" in start()
    assert start() == {"load"}
    driver.set(version=2)
    assert start() == {"build"}


def test_long_work_is_split_and_flushed(install_driver, python):
    # At 6.4 GMAC/s and a quarter of that, the product is worth some seconds.
    driver = install_driver(units=1, megahertz=100)
    python("-c", START)
    driver.take_log()
    python("-c", PRODUCT)
    submissions = "".join(call[0] for call in driver.take_log()).split("f")
    assert sum("l" in submission for submission in submissions) >= 4


def test_a_loops_state_beyond_the_largest_allocation_is_named(install_driver, python):
    install_driver(allocation=2**24)
    program = """
with raises("a tensor of 32 MiB is larger than the largest allocation, 16 MiB"):
    jax.lax.while_loop(lambda x: x[0] < 1, lambda x: x + 1, np.zeros(2**23, "f"))
# Temporaries of 12 MiB each, which are all alive at once.
parts = lambda x: [jnp.sort(x + i, 0) for i in range(3)]
assert jax.jit(lambda x: sum(p[::-1] for p in parts(x)).max())(jnp.zeros((2, 3 * 2**19))) == 3
assert anygpu.stats()["peak_bytes"] > 2**25
"""
    python("-c", START + program)
