"""The work that compare.py times. Each row runs on whichever device is JAX's default."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from anygpu import _models


@dataclass(frozen=True)
class Work:
    """`call` is what a user writes; `on_device` queues the same work with its inputs in place."""

    result: Any
    on_device: Callable[[], Any]
    call: Callable[[], Any] | None = None
    steps_per_call: int = 1
    tolerance: float = 1e-4
    """How far `result` may be from the peer's, as a relative L2 error."""
    bytes_moved: int | None = None
    """If given, the yardstick is a copy that moves as many bytes."""


def _normal(*shape: int) -> Any:
    return np.random.default_rng(sum(shape)).standard_normal(shape, dtype="float32")


def _function(function: Callable[..., Any], *arguments: Any) -> Work:
    jitted, placed = jax.jit(function), jax.device_put(arguments)
    results = [np.asarray(leaf).ravel()[:1_000_000] for leaf in jax.tree.leaves(jitted(*placed))]
    return Work(np.concatenate(results), lambda: jitted(*placed))


def _streaming(function: Callable[[Any], Any], columns: int, passes: int = 2) -> Work:
    """On 1 GiB, which the function must move `passes` times."""
    block = _normal(2**22 // columns, columns)
    work = _function(function, np.tile(block, (64, 1)))
    return replace(work, bytes_moved=passes * 2**30)


def _layer_norm(x: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    scale, shift = _normal(2, x.shape[-1])
    return (
        centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5) * scale + shift
    )


def _layer(
    batch: int, side: int, taps: int, stride: int, channels: int, features: int, groups: int = 1
) -> Work:
    """A convolution, or with a side of 1 a matrix product, and both of its gradients."""

    def forward(x: Any, w: Any) -> Any:
        if side == 1:
            return x[:, 0, 0] @ w[0, 0]
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, w, (stride, stride), "SAME", None, None, layout, groups
        )

    def all_three(x: Any, w: Any, back: Any) -> Any:
        result, pull_back = jax.vjp(forward, x, w)
        return result, pull_back(back)

    x, w = _normal(batch, side, side, channels), _normal(taps, taps, channels // groups, features)
    return _function(all_three, x, w, _normal(*jax.eval_shape(forward, x, w).shape))


def _values(variables: Any) -> list[Any]:
    return [jnp.array(variable.value) for variable in variables]


def _predict(model: Any, inputs: Any) -> Work:
    forward = jax.jit(lambda *arguments: model.stateless_call(*arguments)[0])
    state = _values(model.trainable_variables), _values(model.non_trainable_variables)
    placed = jax.device_put(inputs)
    return Work(
        model.predict_on_batch(inputs),
        lambda: forward(*state, placed),
        lambda: model.predict_on_batch(inputs),
    )


def _train(model: Any, inputs: Any, labels: Any, optimizer: str = "adam") -> Work:
    losses = keras.losses
    is_sparse = labels.dtype.kind == "i"
    loss = losses.SparseCategoricalCrossentropy if is_sparse else losses.CategoricalCrossentropy
    model.compile(optimizer=optimizer, loss=loss(from_logits=True), metrics=["accuracy"])
    first_loss = model.train_on_batch(inputs, labels)[0]
    step = jax.jit(model.train_step, donate_argnums=0)
    groups = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )
    state, batch = tuple(map(_values, groups)), jax.device_put((inputs, labels))

    def on_device() -> Any:
        nonlocal state
        logs, state = step(state, batch)
        return logs

    return Work(np.asarray([first_loss]), on_device, lambda: model.train_on_batch(inputs, labels))


def _application(name: str, batch_size: int, *, train: bool) -> Work:
    model = _models.build(name)
    images, labels = _models.batch_for(model, batch_size)
    return _train(model, images, labels) if train else _predict(model, images)


def _mnist_fit() -> Work:
    model, steps = _models.build("mnist_cnn"), 300
    images, labels = _models.batch_for(model, 32 * steps)
    work = _train(model, images[:32], labels[:32], "rmsprop")
    return Work(work.result, work.on_device, lambda: model.fit(images, labels, verbose=0), steps)


def _gpt() -> Work:
    layers, width, heads, vocabulary = keras.layers, 768, 12, 8192
    keras.utils.set_random_seed(0)
    tokens = keras.Input((512,), dtype="int32")
    x = layers.Embedding(vocabulary, width)(tokens) + _normal(1, 512, width) / 50
    for _ in range(12):
        y = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(heads, width // heads)(y, y, use_causal_mask=True)
        y = layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dense(width)(y)
    model = keras.Model(tokens, layers.Dense(vocabulary)(layers.LayerNormalization()(x)))
    text = np.random.default_rng(0).integers(vocabulary, size=(8, 513), dtype="int32")
    return _train(model, text[:, :-1].copy(), text[:, 1:].copy())


def _lstm() -> Work:
    keras.utils.set_random_seed(0)
    stack = [keras.Input((200, 128)), keras.layers.LSTM(256), keras.layers.Dense(10)]
    return _train(keras.Sequential(stack), _normal(64, 200, 128), np.arange(64, dtype="int32") % 10)


def _mixed(make: Callable[[], Work]) -> Work:
    keras.mixed_precision.set_global_policy("mixed_float16")
    return replace(make(), tolerance=1e-2)


# Batch, side, taps, stride, channels, features and groups.
LAYERS = {
    "vgg_first": (8, 224, 3, 1, 3, 64),
    "vgg_wide": (8, 112, 3, 1, 128, 128),
    "vgg_deep": (8, 28, 3, 1, 512, 512),
    "resnet_stem": (32, 224, 7, 2, 3, 64),
    "resnet_3x3": (32, 56, 3, 1, 64, 64),
    "resnet_last": (32, 7, 3, 1, 512, 512),
    "resnet_strided": (32, 28, 3, 2, 256, 256),
    "resnet_expand": (32, 14, 1, 1, 256, 1024),
    "resnet_shortcut": (32, 56, 1, 2, 256, 512),
    "resnext_grouped": (32, 28, 3, 1, 256, 256, 32),
    "mobilenet_depthwise": (32, 56, 3, 1, 128, 128, 128),
    "efficientnet_depthwise": (32, 56, 5, 2, 144, 144, 144),
    "efficientnet_project": (32, 14, 1, 1, 672, 112),
    "inception_5x5": (32, 35, 5, 1, 48, 64),
    "inception_odd": (32, 73, 3, 1, 80, 192),
    "alexnet_stem": (32, 227, 11, 4, 3, 96),
    "mnist_5x5": (128, 12, 5, 1, 32, 32),
    "gpt_feed_forward": (4096, 1, 1, 1, 768, 3072),
    "gpt2_vocabulary": (1024, 1, 1, 1, 768, 50257),
    "classifier": (32, 1, 1, 1, 4096, 1000),
}

ROWS: dict[str, Callable[[], Work]] = {
    "matmul_4096": lambda: _function(jnp.matmul, _normal(4096, 4096), _normal(4096, 4096).T.copy()),
    "vgg19_predict_8": lambda: _application("vgg19", 8, train=False),
    "mobilenet_train_16": lambda: _application("mobilenet", 16, train=True),
    "mnist_cnn_fit": _mnist_fit,
    "mobilenet_predict_1": lambda: _application("mobilenet", 1, train=False),
    "resnet50_train_64": lambda: _application("resnet50", 64, train=True),
    "gpt_train": _gpt,
    "lstm_train": _lstm,
    "resnet50_train_64_mixed": lambda: _mixed(ROWS["resnet50_train_64"]),
    "gpt_train_mixed": lambda: _mixed(_gpt),
    "stream_chain": lambda: _streaming(lambda x: jnp.tanh(x * 2 + 1) * x - jnp.abs(x), 1024),
    "stream_softmax": lambda: _streaming(jax.nn.softmax, 1024),
    "stream_layer_norm": lambda: _streaming(_layer_norm, 1024),
    "stream_transpose": lambda: _streaming(jnp.transpose, 16384),
    "stream_column_sum": lambda: _streaming(lambda x: x.sum(0), 1024, passes=1),
    **{f"layer_{name}": partial(_layer, *sizes) for name, sizes in LAYERS.items()},
}
