"""The work that compare.py times. Each row runs on whichever device is JAX's default."""

from collections.abc import Callable
from dataclasses import dataclass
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


def _normal(*shape: int) -> Any:
    return np.random.default_rng(sum(shape)).standard_normal(shape, dtype="float32")


def _function(function: Callable[..., Any], *arguments: Any) -> Work:
    jitted, placed = jax.jit(function), jax.device_put(arguments)
    return Work(np.asarray(jitted(*placed)).ravel()[:1_000_000], lambda: jitted(*placed))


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


ROWS: dict[str, Callable[[], Work]] = {
    "matmul_4096": lambda: _function(jnp.matmul, _normal(4096, 4096), _normal(4096, 4096).T.copy()),
    "vgg19_predict_8": lambda: _application("vgg19", 8, train=False),
    "mobilenet_train_16": lambda: _application("mobilenet", 16, train=True),
    "mnist_cnn_fit": _mnist_fit,
    "mobilenet_predict_1": lambda: _application("mobilenet", 1, train=False),
    "resnet50_train_64": lambda: _application("resnet50", 64, train=True),
}
