"""Holds a Keras model's results on our device against JAX's on the CPU."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from anygpu._bench.agreement import Agreement, agreements
from anygpu._bench.replay import Traced


def results_of(model: Any) -> Callable[..., dict[str, Any]]:
    """A function that gives the logits; with labels, those of training, and the gradients."""

    def run(trainable: Any, fixed: Any, images: Any, labels: Any) -> dict[str, Any]:
        def forward(trainable: Any) -> Any:
            logits, _ = model.stateless_call(trainable, fixed, images, training=labels is not None)
            loss = 0.0 if labels is None else -(labels * jax.nn.log_softmax(logits)).mean()
            return loss, [logits]

        if labels is None:
            return {"logits": forward(trainable)[1]}
        gradients, logits = jax.grad(forward, has_aux=True)(trainable)
        return {"logits": logits, "gradients": gradients}

    return run


def run_on(platform: str, function: Callable[..., Any], *arguments: Any) -> Any:
    placed = jax.device_put(arguments, jax.devices(platform)[0])
    return jax.tree.map(np.asarray, jax.jit(function)(*placed))


def compare_with_cpu(model: Any, images: Any, labels: Any = None) -> dict[str, Agreement]:
    """How well the logits agree, and with labels the gradients too."""
    groups = (model.trainable_variables, model.non_trainable_variables)
    arguments = (*([np.asarray(v.value) for v in group] for group in groups), images, labels)
    traced = Traced(results_of(model), *arguments)
    ours, decisions = run_on("ocl", traced.with_decisions, *arguments)

    def on_the_cpu(in_float64: bool) -> Any:
        with jax.enable_x64(in_float64):
            return run_on("cpu", traced.following, decisions, *arguments)

    return agreements(ours, on_the_cpu(False), lambda: on_the_cpu(True))
