"""Keras on our device against Keras on JAX's CPU."""

import gc

import anygpu
import jax
import keras
import numpy as np
import pytest
from anygpu._bench import models
from keras import layers


def on_both(function, on_device):
    def run(platform):
        with jax.default_device(jax.devices(platform)[0]):
            keras.utils.set_random_seed(0)
            return jax.tree.map(np.asarray, function())

    with on_device():
        ours = run("ocl")
    for actual, expected in zip(*map(jax.tree.leaves, (ours, run("cpu"))), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


def data(*shape):
    return np.random.default_rng(0).random(shape, dtype="float32")


def trained(stack, x, y, **options):
    model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
    model.compile(**options)
    history = model.fit(x, y, batch_size=8, shuffle=False, verbose=0).history
    return history, model.get_weights()


def test_a_cnn_with_normalisation_and_dropout(on_device):
    def train():
        stack = [
            layers.Conv2D(8, 3, strides=2, padding="same", use_bias=False),
            layers.BatchNormalization(),
            layers.ReLU(6.0),
            layers.SeparableConv2D(8, 3, padding="same", activation="swish"),
            layers.SpatialDropout2D(0.2),
            layers.AveragePooling2D(2),
            layers.GlobalMaxPooling2D(),
            layers.Dropout(0.3),
            layers.Dense(5, activation="softmax", kernel_regularizer="l2"),
        ]
        metrics = ["accuracy", keras.metrics.SparseTopKCategoricalAccuracy(2)]
        options = {"optimizer": "sgd", "loss": "sparse_categorical_crossentropy"}
        return trained(stack, data(24, 12, 12, 3), np.arange(24) % 5, metrics=metrics, **options)

    on_both(train, on_device)


def test_an_autoencoder(on_device):
    def train():
        stack = [
            layers.Conv2D(8, 3, padding="same", activation="leaky_relu"),
            layers.MaxPooling2D(4),
            layers.Conv2DTranspose(4, 3, strides=2, padding="same", activation="elu"),
            layers.UpSampling2D(),
            layers.Conv2D(1, 3, padding="same", activation="sigmoid"),
        ]
        x = data(16, 8, 8, 1)
        return trained(stack, x, x, optimizer="adam", loss="binary_crossentropy", metrics=["mae"])

    on_both(train, on_device)


def test_an_mlp_with_thresholded_metrics(on_device):
    def train():
        stack = [layers.Dense(16, "gelu"), layers.LayerNormalization(), layers.Dense(1, "sigmoid")]
        metrics = [keras.metrics.AUC(), keras.metrics.Precision(), keras.metrics.Recall()]
        optimizer = keras.optimizers.AdamW(global_clipnorm=0.1)
        y = (np.arange(16) % 2).astype("float32")
        return trained(stack, data(16, 6), y, optimizer=optimizer, loss="mse", metrics=metrics)

    on_both(train, on_device)


@pytest.mark.parametrize(
    "name",
    ["Adadelta", "Adafactor", "Adagrad", "Adamax", "Ftrl", "Lamb", "Lion", "Nadam", "RMSprop"],
)
def test_optimizers(name, on_device):
    x, y = data(24, 6), data(24, 3)
    on_both(lambda: trained([layers.Dense(3)], x, y, optimizer=name, loss="mse"), on_device)


def test_initializers(on_device):
    names = ["glorot_uniform", "he_normal", "random_normal", "orthogonal", "identity", "ones"]
    on_both(lambda: [keras.initializers.get(name)((12, 7)) for name in names], on_device)


def test_steady_training_builds_nothing_and_moves_only_batches_and_metrics():
    model = models.build("mnist_cnn")
    model.compile("rmsprop", keras.losses.CategoricalCrossentropy(True), metrics=["accuracy"])
    images, labels = models.batch_for(model, 32 * 20)
    seen = []

    class Watch(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            seen.append(anygpu.stats())

    gc.collect()
    model.fit(images, labels, verbose=0, callbacks=[Watch()])
    steady = seen[5:15]
    growth = {name: (steady[-1][name] - steady[0][name]) / 9 for name in steady[0]}
    assert growth["kernels_launched"] > 0
    assert growth["kernels_built"] == growth["kernels_loaded"] == growth["allocations"] == 0
    assert len({counts["bytes_in_use"] for counts in steady}) == 1
    assert growth["bytes_uploaded"] == images[:32].nbytes + labels[:32].nbytes
    assert growth["bytes_downloaded"] <= 8
