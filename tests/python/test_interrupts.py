"""After Ctrl-C at any moment, KeyboardInterrupt is raised and nothing is lost."""

import contextlib
import inspect
import itertools
import operator
import os
import signal
import sys
import threading
import time
from unittest.mock import patch

import anygpu
import jax
import jax.numpy as jnp
import keras
import numpy as np
import onnx.parser
import pytest
from flax import nnx
from jax import lax


@pytest.fixture(autouse=True)
def pythons_own_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert sys.gettrace() is None


@contextlib.contextmanager
def interrupted_after(launches):
    def press(target):
        while anygpu.stats()["kernels_launched"] < target:
            time.sleep(0.0003)
        os.kill(os.getpid(), signal.SIGINT)

    def start_pressing():
        target = anygpu.stats()["kernels_launched"] + launches
        threading.Thread(target=press, args=(target,), daemon=True).start()

    def press_again(dropped):
        """Python drops what a callback of its garbage collector raises, and JAX has one."""
        assert dropped.exc_type is KeyboardInterrupt
        assert "anygpu" not in getattr(dropped.object, "__module__", "")
        start_pressing()

    with patch("sys.unraisablehook", press_again), pytest.raises(KeyboardInterrupt) as caught:
        start_pressing()
        yield
    assert caught.value.__context__ is None


def interrupts_at_every_call(work, modules):
    """Does the work again and again, with Ctrl-C as the next call in the modules starts or ends."""
    work()
    for moment in itertools.count():
        moments = itertools.count()

        def watch(frame, event, _, moment=moment, moments=moments):
            if frame.f_code.co_flags & inspect.CO_GENERATOR:
                return  # Python drops what one raises as it is being freed.
            if frame.f_globals.get("__name__", "").endswith(modules) and next(moments) == moment:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)

        try:
            sys.setprofile(watch)
            work()
        except KeyboardInterrupt:
            yield moment
        else:
            assert next(moments) <= moment
            return
        finally:
            sys.setprofile(None)


ENDLESS = {
    "while": lambda x, n: lax.while_loop(lambda y: y[0] < n, lambda y: y + 1e-3, x),
    "scan": lambda x, n: lax.scan(lambda y, _: (y + n, None), x, length=2**30)[0],
}


@pytest.mark.parametrize("loop", ENDLESS)
@pytest.mark.parametrize("donated", [(), (0, 1)], ids=["kept", "donated"])
def test_an_endless_loop_stops_with_its_arguments_intact(loop, donated):
    step = jax.jit(lambda w, x, n: (w + 1, ENDLESS[loop](x + w.sum(), n)), donate_argnums=donated)
    w, x = jnp.arange(3.0), jnp.arange(5.0)
    for run in (step, step, step.lower(w, x, 1e9).compile()):
        with interrupted_after(20):
            w, x = run(w, x, 1e9)
        assert (w + 0).tolist() == [0, 1, 2] and (x + 0).tolist() == [0, 1, 2, 3, 4]


def test_arguments_with_no_room_for_a_copy_stay_intact_too(python):
    program = """
import os, signal, threading, jax, numpy as np
signal.signal(signal.SIGINT, signal.default_int_handler)
def count(x, n):
    return jax.lax.while_loop(lambda y: y[0] < n, lambda y: y.at[0].add(1), x)
count = jax.jit(count, donate_argnums=0)
x = count(jax.device_put(np.zeros(3 * 2**18, "int32")), 2)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    x = count(x, 2**31 - 1)
except KeyboardInterrupt:
    print(np.asarray(x).sum())
"""
    assert python("-c", program, ANYGPU_MEMORY_LIMIT="4M").stdout == "2\n"


@pytest.mark.parametrize("has_effect", [False, True])
def test_a_loop_of_donating_steps_keeps_the_last_results(has_effect):
    def add_one(state):
        if has_effect:  # JAX then dispatches in Python.
            jax.debug.callback(lambda: None)
        return [x + 1 for x in state]

    step = jax.jit(add_one, donate_argnums=0)
    state = step([jnp.zeros(3) for _ in range(30)])
    for launches in range(1, 40):
        with interrupted_after(launches):
            while True:
                state = step(state)
        assert len(np.unique(state)) == 1 and state[0][0] > launches


def test_jax_gets_the_device_after_an_interrupt_as_it_opens(python):
    program = """
import signal, jax, pytest
from anygpu import _core
signal.signal(signal.SIGINT, signal.default_int_handler)
real, _core.open_device = _core.open_device, lambda: signal.raise_signal(signal.SIGINT)
with pytest.raises(KeyboardInterrupt):
    jax.devices()
_core.open_device = real
print(jax.devices()[0].platform, jax.devices("cpu")[0].platform)
"""
    assert python("-c", program).stdout == "ocl cpu\n"


def test_an_interrupt_in_a_callback():
    def add(x):
        x = x + 1
        return x + jax.pure_callback(lambda y: signal.raise_signal(signal.SIGINT), x, x)

    x = jnp.zeros(3)
    with pytest.raises(KeyboardInterrupt):
        x = jax.jit(add, donate_argnums=0)(x)
    assert x.tolist() == [0, 0, 0]


def test_a_postponed_interrupt_ends_a_sleep_and_a_later_one_is_not_postponed():
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    x = step(step(jnp.zeros(3)))
    with pytest.raises(KeyboardInterrupt):
        x = step(x)
        signal.raise_signal(signal.SIGINT)
    # One call from C, so that the signal comes before Python has seen the step return.
    calls = [(step, x), (signal.raise_signal, signal.SIGINT)]
    with pytest.raises(KeyboardInterrupt):
        x, _ = itertools.starmap(operator.call, calls)
        time.sleep(600)
    assert x.tolist() == [4, 4, 4]


def test_a_programs_own_handler_may_use_the_device():
    seen = []

    def handle(*_):
        seen.append(double(x).tolist())
        raise KeyboardInterrupt

    double = jax.jit(lambda x: x * 2)
    x = double(jnp.ones(2))
    signal.signal(signal.SIGINT, handle)
    with interrupted_after(20):
        jax.jit(ENDLESS["while"], donate_argnums=0)(x, 1e9)
    assert signal.signal(signal.SIGINT, signal.default_int_handler) is handle
    assert seen == [[4, 4]]


@pytest.mark.parametrize(
    ("method", "steps_per_execution"),
    [("fit", 1), ("fit", 2), ("evaluate", 1), ("predict", 1), ("train_on_batch", 1)],
)
def test_a_keras_model_survives_an_interrupt_at_every_call(method, steps_per_execution, tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=steps_per_execution)
    x, y = np.ones((5, 2), "float32"), np.ones((5, 1), "float32")
    options = {} if method == "train_on_batch" else {"batch_size": 1, "verbose": 0}

    def work():
        getattr(model, method)(*((x,) if method == "predict" else (x, y)), **options)

    for moment in interrupts_at_every_call(work, ("jax.trainer", "_keras.weights")):
        assert all(np.isfinite(np.asarray(v.value)).all() for v in model.variables), moment
        assert np.isfinite(model.optimizer.iterations.numpy())
    assert moment > 20
    model.save(tmp_path / "model.keras")
    assert model.fit(x, y, epochs=30, verbose=0).history["loss"][-1] < 0.5


def test_keras_drops_no_interrupt_as_it_waits_for_the_loss():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    batch = np.ones((1, 2), "float32"), np.ones((1, 1), "float32")
    assert list(interrupts_at_every_call(lambda: model.train_on_batch(*batch), ("_src.array",)))
    assert isinstance(model.train_on_batch(*batch), float)


def test_a_flax_model_survives_an_interrupt_at_every_call():
    @nnx.jit(donate_argnums=0)
    def step(model):
        model.kernel[...] += 1

    def work():
        step(model)
        jax.jit(abs, donate_argnums=0)(jnp.ones(1))  # Which raises what was postponed.

    model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    for moment in interrupts_at_every_call(work, ("nnx.transforms.compilation",)):
        assert np.isfinite(np.asarray(model.kernel[...])).all(), moment
    assert moment > 5


def test_an_onnx_session_goes_on():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
    g (int64 n, float x) => (float y) {
      y = Loop(n, , x) <body = b (int64 i, bool c, float a) => (bool d, float z) {
        d = Identity(c)
        one = Constant<value_float = 1.0>()
        z = Add(a, one) }> }""")
    session = anygpu.onnx.InferenceSession(model.SerializeToString())
    with interrupted_after(20):
        session.run(None, {"n": 2**60, "x": 0.0})
    assert session.run(None, {"n": 3, "x": 0.0}) == [3]
