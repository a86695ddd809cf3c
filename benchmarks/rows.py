"""The work that compare.py times. Each row runs on whichever device is JAX's default."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from anygpu._bench import models
from networks import HELD_OUT, NETWORKS, Network, normal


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


def _function(function: Callable[..., Any], *arguments: Any) -> Work:
    jitted, placed = jax.jit(function), jax.device_put(arguments)
    results = [np.asarray(leaf).ravel()[:1_000_000] for leaf in jax.tree.leaves(jitted(*placed))]
    return Work(np.concatenate(results), lambda: jitted(*placed))


def _streaming(function: Callable[[Any], Any], columns: int, passes: int = 2) -> Work:
    """On 1 GiB, which the function must move `passes` times."""
    block = normal(2**22 // columns, columns)
    work = _function(function, np.tile(block, (64, 1)))
    return replace(work, bytes_moved=passes * 2**30)


def _layer_norm(x: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    scale, shift = normal(2, x.shape[-1])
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

    x, w = normal(batch, side, side, channels), normal(taps, taps, channels // groups, features)
    return _function(all_three, x, w, normal(*jax.eval_shape(forward, x, w).shape))


def _attention(batch: int, length: int, is_causal: bool, dtype: str = "float32") -> Work:
    """Over 12 heads of 64, with its three gradients."""

    def both_ways(query: Any, key: Any, value: Any, back: Any) -> Any:
        attend = partial(jax.nn.dot_product_attention, is_causal=is_causal)
        result, pull_back = jax.vjp(attend, query, key, value)
        return result, pull_back(back)

    work = _function(both_ways, *normal(4, batch, length, 12, 64).astype(dtype))
    return replace(work, tolerance=2e-3) if dtype == "float16" else work


def _predict(network: Network) -> Work:
    model, inputs = network.model, network.inputs
    forward, state, placed = jax.jit(network.step()), network.state(), jax.device_put(inputs)
    return Work(
        model.predict_on_batch(inputs),
        lambda: forward(state, placed),
        lambda: model.predict_on_batch(inputs),
    )


def _train(network: Network) -> Work:
    model, data = network.model, (network.inputs, network.labels)
    first_loss = model.train_on_batch(*data)[0]
    # As Keras calls it, so that it is not compiled again.
    step = jax.jit(network.step(), donate_argnums=0)
    state, batch = network.state(), jax.device_put((*data, None))

    def on_device() -> Any:
        nonlocal state
        logs, state = step(state, batch)
        return logs

    work = Work(np.asarray([first_loss]), on_device, lambda: model.train_on_batch(*data))
    return replace(work, tolerance=1e-2) if model.compute_dtype == "float16" else work


@cache
def _built(name: str) -> Network:
    return (NETWORKS | HELD_OUT)[name]()


def get_ready(row: str) -> None:
    """Does what it can of the row before any of its work is compiled."""
    jax.devices()
    if row in NETWORKS | HELD_OUT:
        _built(row)


def _network(name: str) -> Work:
    network = _built(name)
    return _predict(network) if network.labels is None else _train(network)


def _mnist_fit() -> Work:
    network, steps = _built("mnist_cnn_fit"), 300
    images, labels = models.batch_for(network.model, 32 * steps)
    return replace(
        _train(network),
        call=lambda: network.model.fit(images, labels, verbose=0),
        steps_per_call=steps,
    )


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
    "matmul_4096": lambda: _function(jnp.matmul, normal(4096, 4096), normal(4096, 4096).T.copy()),
    **{name: partial(_network, name) for name in NETWORKS | HELD_OUT},
    "mnist_cnn_fit": _mnist_fit,
    "stream_chain": lambda: _streaming(lambda x: jnp.tanh(x * 2 + 1) * x - jnp.abs(x), 1024),
    "stream_softmax": lambda: _streaming(jax.nn.softmax, 1024),
    "stream_layer_norm": lambda: _streaming(_layer_norm, 1024),
    "stream_transpose": lambda: _streaming(jnp.transpose, 16384),
    "stream_column_sum": lambda: _streaming(lambda x: x.sum(0), 1024, passes=1),
    "attention_causal": lambda: _attention(8, 512, True),
    "attention_unmasked": lambda: _attention(8, 512, False),
    "attention_long": lambda: _attention(1, 4096, True),
    "attention_causal_mixed": lambda: _attention(8, 512, True, "float16"),
    **{f"layer_{name}": partial(_layer, *sizes) for name, sizes in LAYERS.items()},
}
