"""The networks that rows.py times and scripts/check-amd compiles."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import jax.numpy as jnp
import keras
import numpy as np
from anygpu._bench import models


@dataclass(frozen=True)
class Network:
    """A model with one batch. With labels it is compiled, and trains; without, it predicts."""

    model: Any
    inputs: Any
    labels: Any = None

    def step(self) -> Callable[..., Any]:
        """A pure function of the state and the batch."""
        if self.labels is None:
            return lambda state, inputs: self.model.stateless_call(*state, inputs)[0]
        return cast(Callable[..., Any], self.model.train_step)

    def state(self) -> tuple[list[Any], ...]:
        groups = [self.model.trainable_variables, self.model.non_trainable_variables]
        if self.labels is not None:
            groups += [self.model.optimizer.variables, self.model.metrics_variables]
        return tuple([jnp.array(variable.value) for variable in group] for group in groups)


def normal(*shape: int) -> Any:
    return np.random.default_rng(sum(shape)).standard_normal(shape, dtype="float32")


def _training(model: Any, inputs: Any, labels: Any, optimizer: str = "adam") -> Network:
    losses = keras.losses
    is_sparse = labels.dtype.kind == "i"
    loss = losses.SparseCategoricalCrossentropy if is_sparse else losses.CategoricalCrossentropy
    model.compile(optimizer=optimizer, loss=loss(from_logits=True), metrics=["accuracy"])
    return Network(model, inputs, labels)


def _application(name: str, batch_size: int, optimizer: str | None = None) -> Network:
    model = models.build(name)
    images, labels = models.batch_for(model, batch_size)
    return _training(model, images, labels, optimizer) if optimizer else Network(model, images)


def _gpt() -> Network:
    layers, width, heads, vocabulary = keras.layers, 768, 12, 8192
    keras.utils.set_random_seed(0)
    tokens = keras.Input((512,), dtype="int32")
    x = layers.Embedding(vocabulary, width)(tokens) + normal(1, 512, width) / 50
    for _ in range(12):
        y = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(heads, width // heads)(y, y, use_causal_mask=True)
        y = layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dense(width)(y)
    model = keras.Model(tokens, layers.Dense(vocabulary)(layers.LayerNormalization()(x)))
    text = np.random.default_rng(0).integers(vocabulary, size=(8, 513), dtype="int32")
    return _training(model, text[:, :-1].copy(), text[:, 1:].copy())


def _lstm() -> Network:
    keras.utils.set_random_seed(0)
    stack = [keras.Input((200, 128)), keras.layers.LSTM(256), keras.layers.Dense(10)]
    labels = np.arange(64, dtype="int32") % 10
    return _training(keras.Sequential(stack), normal(64, 200, 128), labels)


def _unet() -> Network:
    layers = keras.layers
    keras.utils.set_random_seed(0)

    def twice(x: Any, width: int) -> Any:
        for _ in range(2):
            x = layers.ReLU()(
                layers.BatchNormalization()(layers.Conv2D(width, 3, padding="same")(x))
            )
        return x

    x = images = keras.Input((256, 256, 3))
    skips = []
    for width in (64, 128, 256, 512):
        skips.append(twice(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    x = twice(x, 1024)
    for skip in reversed(skips):
        up = layers.Conv2DTranspose(skip.shape[-1], 2, 2)(x)
        x = twice(layers.Concatenate()([skip, up]), skip.shape[-1])
    labels = np.random.default_rng(0).integers(4, size=(8, 256, 256), dtype="int32")
    return _training(keras.Model(images, layers.Conv2D(4, 1)(x)), normal(8, 256, 256, 3), labels)


def _mixed(make: Callable[[], Network]) -> Network:
    keras.mixed_precision.set_global_policy("mixed_float16")
    network = make()
    keras.mixed_precision.set_global_policy("float32")
    return network


def _channels_first(make: Callable[[], Network]) -> Network:
    keras.config.set_image_data_format("channels_first")
    network = make()
    keras.config.set_image_data_format("channels_last")
    return network


NETWORKS: dict[str, Callable[[], Network]] = {
    "vgg19_predict_8": lambda: _application("vgg19", 8),
    "mobilenet_train_16": lambda: _application("mobilenet", 16, "adam"),
    "mnist_cnn_fit": lambda: _application("mnist_cnn", 32, "rmsprop"),
    "mobilenet_predict_1": lambda: _application("mobilenet", 1),
    "resnet50_train_64": lambda: _application("resnet50", 64, "adam"),
    "resnet50_train_64_nchw": lambda: _channels_first(NETWORKS["resnet50_train_64"]),
    "gpt_train": _gpt,
    "lstm_train": _lstm,
    "resnet50_train_64_mixed": lambda: _mixed(NETWORKS["resnet50_train_64"]),
    "gpt_train_mixed": lambda: _mixed(_gpt),
}
# Nothing was tuned or fitted on these.
HELD_OUT: dict[str, Callable[[], Network]] = {
    "densenet121_train_32": lambda: _application("densenet121", 32, "adam"),
    "convnext_tiny_train_32": lambda: _application("convnexttiny", 32, "adam"),
    "unet_train_8": _unet,
}
