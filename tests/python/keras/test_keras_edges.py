"""Inputs on which other ports of Keras went wrong."""

from pathlib import Path

import anygpu
import jax
import keras
import numpy as np
import pytest
from keras import layers, ops


def on_cpu(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        return function(*arguments)


def kernels_known():
    return anygpu.stats()["kernels_built"] + anygpu.stats()["kernels_loaded"]


@pytest.mark.parametrize("size", [100, 10_000])
def test_huge_logits(size, on_device):
    logits = np.array([[size, -size, 0], [-size, -size, size], [size, size, -size]], "float32")
    labels = np.eye(3, dtype="float32")

    def total(x):
        loss = keras.losses.categorical_crossentropy(labels[::-1], x, from_logits=True)
        loss += keras.losses.binary_crossentropy(labels, x, from_logits=True)
        return loss.sum() + ops.tanh(x).sum() + ops.sigmoid(x).sum()

    with on_device():
        ours = jax.value_and_grad(total)(logits)
    for actual, expected in zip(ours, on_cpu(jax.value_and_grad(total), logits), strict=True):
        assert np.isfinite(actual).all()
        np.testing.assert_allclose(actual, expected, 1e-6, 1e-7)


def test_draws_differ_and_are_the_cpus(on_device):
    def draw():
        keras.utils.set_random_seed(3)
        dropout = layers.Dropout(0.5)
        drawn = [keras.random.uniform((10,)) for _ in range(2)]
        return np.array(drawn + [dropout(np.ones(10), training=True) for _ in range(2)])

    with on_device():
        ours = draw()
    assert len({row.tobytes() for row in ours}) == 4
    np.testing.assert_array_equal(ours, on_cpu(draw))


LSTM = """
import sys, anygpu, keras, numpy as np
steps = int(sys.argv[1])
model = keras.Sequential([keras.Input((steps, 1)), keras.layers.LSTM(120), keras.layers.Dense(1)])
model.compile("sgd", "mse")
x, y = np.ones((8, steps, 1), "float32"), np.ones((8, 1), "float32")
before = anygpu.stats()
losses = [model.train_on_batch(x, y) for _ in range(3)]
assert losses[2] < losses[0], losses
grown = {name: count - before[name] for name, count in anygpu.stats().items()}
assert grown["kernels_launched"] > steps and grown["bytes_downloaded"] < 100, grown
print(grown["kernels_built"] + grown["kernels_loaded"])
"""


def test_an_lstm_is_not_unrolled_and_trains_with_1024_bytes_of_arguments(python):
    counts = [
        python("-c", LSTM, str(steps), KERAS_BACKEND="jax", ANYGPU_DEV_PROFILE="rx580").stdout
        for steps in (10, 120, 500)
    ]
    # Three sums over all steps are taken out of the loop. A long one is split: a kernel more.
    assert int(counts[2]) <= int(counts[0]) + 3


def test_saving_in_the_middle_of_training_builds_nothing(tmp_path, on_device):
    grown = []

    class Saving(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            before = kernels_known()
            self.model.save_weights(tmp_path / "model.weights.h5")
            grown.append(kernels_known() - before)

    model = keras.Sequential([keras.Input((5,)), layers.Dense(3), layers.BatchNormalization()])
    model.compile("adam", "mse")
    with on_device():
        model.fit(np.ones((8, 5)), np.ones((8, 3)), 4, callbacks=[Saving()], verbose=0)
    assert grown == [0, 0]


def test_loss_scaling_skips_an_overflow_and_then_trains(on_device):
    x = np.random.default_rng(0).standard_normal((64, 8), "float32")
    model = keras.Sequential([keras.Input((8,)), layers.Dense(1, dtype="mixed_float16")])
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1), 2.0**20)
    model.compile(optimizer, "mse")
    with on_device():
        losses = model.fit(x, x[:, :1], 64, 40, verbose=0).history["loss"]
    assert losses[1] == pytest.approx(losses[0], 1e-4)
    assert losses[-1] < losses[0] / 100
    assert optimizer.dynamic_scale < 2.0**20


USES_GPU = """
import keras
with keras.device("GPU:0"):
    print(keras.ops.ones(3).device.platform, keras.distribution.list_devices("gpu")[0])
"""


def test_gpu_0_is_our_device(python, command, tmp_path):
    (tmp_path / "script.py").write_text(USES_GPU)
    assert command("run", "script.py").stdout == "ocl ocl:0\n"
    installing = "import anygpu; anygpu.keras.install_backend()"
    assert python("-c", installing + USES_GPU).stdout == "ocl ocl:0\n"
    late = "import keras;" + installing + USES_GPU
    assert python("-c", late, KERAS_BACKEND="jax").stdout == "ocl ocl:0\n"


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
def test_rematerialisation_saves_memory(backend, python):
    """On TensorFlow it is `tf.recompute_grad`."""
    said = python(Path(__file__).with_name("rematerialised.py"), KERAS_BACKEND=backend).stdout
    *saving, plain = map(int, said.split())
    assert 0 < max(saving) < plain / 2
