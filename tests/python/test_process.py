"""Signals, exits, forks, long runs and odd names."""

import json
import signal
import subprocess
import sys
import time

import jax
import keras
import numpy as np
import pytest

COMPILING = """
import gc, jax, jax.numpy as jnp, numpy as np
def f(op, x):
    for n in range(1, 400):
        x = op(jnp.pad(x, (1, 0)) * np.random.rand()) / x.max()
    return x
# A quick driver would be done with one before the signal comes.
ops = jnp.sin, jnp.cos, jnp.tan, jnp.tanh, jnp.exp, jnp.log, jnp.log1p, jnp.expm1
lowered = [jax.jit(f, static_argnums=0).lower(op, jnp.ones(3)) for op in ops]
gc.callbacks.clear()  # Python drops an interrupt that comes during JAX's callback.
def compile_until_stopped():
    for one in lowered:
        one.compile()
print(flush=True)
"""
TRAINING = """
import keras, numpy as np
model = keras.Sequential([keras.Input((512,)), keras.layers.Dense(2048), keras.layers.Dense(1)])
model.compile("sgd", "mse")
x, y = np.zeros((4096, 512), "f"), np.zeros((4096, 1), "f")
model.fit(x, y, 512, verbose=0)
print(flush=True)
model.fit(x, y, 512, epochs=10**6, verbose=0)
"""


@pytest.mark.parametrize(
    "program", [COMPILING + "compile_until_stopped()", TRAINING], ids=["compiling", "training"]
)
def test_ctrl_c_stops_it(program, tmp_path, monkeypatch):
    monkeypatch.setenv("ANYGPU_CACHE_DIR", str(tmp_path))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.stdout.readline()
        time.sleep(2)
        process.send_signal(signal.SIGINT)
        start = time.monotonic()
        try:
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
        print(f"stopped after {time.monotonic() - start:.2f} s")
    assert process.returncode == -signal.SIGINT, said
    assert said.splitlines()[-1].startswith("KeyboardInterrupt")


def test_exit_after_catching_ctrl_c_while_compiling(python, tmp_path):
    interrupted = """
import os, signal, threading
threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    compile_until_stopped()
except KeyboardInterrupt:
    print("caught")
"""
    assert "caught" in python("-c", COMPILING + interrupted, ANYGPU_CACHE_DIR=tmp_path).stdout


def test_exit_with_work_queued(python):
    program = """
import jax.numpy as jnp
x = jnp.eye(1024)
for _ in range(30):
    x = x @ x
x.copy_to_host_async()
assert not x.is_ready()
"""
    python("-c", program)


def test_forked_children_may_load_data_but_not_use_the_device(python):
    program = """
import multiprocessing, os, jax, jax.numpy as jnp, numpy as np
double = jax.jit(lambda x: x * 2)
x = double(jnp.ones(3))
uses = [lambda: double(x), lambda: jnp.arange(5), lambda: np.asarray(x), lambda: jax.device_put(1)]
def attempt(number):
    try:
        return str(uses[number]())
    except Exception as error:
        return str(error)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(np.sum, [[1, 2], [3, 4]]) == [3, 7]
    for said in pool.map_async(attempt, range(4)).get(60):
        assert "was forked" in said and "spawn" in said, said
if os.fork() == 0:
    del x
    os._exit(0)
assert os.wait()[1] == 0 and double(x).sum() == 12
"""
    python("-c", program)


GROWTH = """
import gc, json, anygpu, jax, keras, numpy as np
def cnn():
    layers = keras.layers
    stack = [layers.Conv2D(4, 3), layers.GlobalMaxPooling2D(), layers.Dense(1)]
    model = keras.Sequential([keras.Input((None, None, 1)), *stack])
    model.compile("sgd", "mse")
    return model
model, x, y = cnn(), np.ones((4, 16, 16, 1), "f"), np.ones((4, 1), "f")
def held():
    jax.clear_caches()  # JAX itself keeps over 1 MiB for each of its last few thousand programs.
    gc.collect()
    jax.block_until_ready(jax.live_arrays())
    pages = int(open("/proc/self/statm").read().split()[1])
    return [pages * 4096 / 2**20, anygpu.stats()["bytes_in_use"] / 2**20]
def sizes(n):
    image = jax.device_put(np.ones((256 + n, 512 - n, 3), "f"))
    jax.numpy.tanh(image * 2).max(-1).block_until_ready()
    if n % 10 == 0:
        jax.clear_caches()
def models(n):
    cnn().train_on_batch(x, y)
    keras.backend.clear_session(free_memory=False)
    jax.clear_caches()
steps = lambda n: model.train_on_batch(x, y)
grown = {}
for name, work, count in (("sizes", sizes, 200), ("steps", steps, 5000), ("models", models, 50)):
    marks = []
    for half in (range(count // 2), range(count // 2, count)):
        for n in half:
            work(n)
        marks.append(held())
    grown[name] = np.subtract(*marks[::-1]).tolist()
print(json.dumps(grown))
"""


def test_memory_levels_off(python):
    grown = json.loads(python("-c", GROWTH, KERAS_BACKEND="jax").stdout)
    print(grown)
    # In MiB, over the second half. Holding on to the images would cost 150.
    for name, (host, device) in grown.items():
        assert host < 32 and device < 0.01, (name, host, device)


@pytest.mark.parametrize("name", ['say "hi"', "end *\\", "a\nb #error", "слой 层", "??/"])
def test_a_layers_name_stays_text(name, on_device):
    layer = keras.layers.Dense(3, kernel_initializer="ones", name=name.replace("/", ""))
    scoped = jax.jit(jax.named_call(lambda x: layer(x) * len(name), name=name + "*/\\"))
    layer.build((None, 2))
    with on_device():
        assert scoped(np.ones((1, 2), "float32")).tolist() == [[2 * len(name)] * 3]


def test_a_home_folder_with_spaces_and_other_letters(command, python, tmp_path):
    home = tmp_path / "Jürgen 李 O'Neil"
    at_home = dict.fromkeys(["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "ANYGPU_CACHE_DIR"])
    # PoCL's own cache cannot lie in such a folder.
    at_home |= {"HOME": home, "POCL_CACHE_DIR": tmp_path / "pocl"}
    command("setup", "--yes", **at_home)
    program = "import anygpu, jax; jax.numpy.ones(3).sum(); print(anygpu.stats()['kernels_built'])"
    built = [int(python("-c", program, **at_home | {"ANYGPU_DEVICE": None}).stdout) for _ in "12"]
    assert built[0] > 0 == built[1]
    assert str(home) in command("cache", "info", **at_home).stdout
