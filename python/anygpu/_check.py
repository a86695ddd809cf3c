"""Holds a Keras model's results on our device against JAX's on the CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from anygpu._float64 import run_in_float64

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Agreement:
    """Relative L2 errors. The last two are measured only if the first is over the tolerance."""

    from_cpu: float
    from_float64: float | None = None
    cpu_from_float64: float | None = None

    @property
    def holds(self) -> bool:
        """Where float32 itself is not good to the tolerance, we may be three times as far off."""
        if self.from_float64 is None or self.cpu_from_float64 is None:
            return self.from_cpu <= TOLERANCE
        return self.from_float64 <= 3 * self.cpu_from_float64


def _distance(actual: list[Any], expected: list[Any]) -> float:
    pairs = [(np.float64(a), np.float64(e)) for a, e in zip(actual, expected, strict=True)]
    size = sum(np.sum(e**2) for _, e in pairs)
    return float(np.sqrt(sum(np.sum((a - e) ** 2) for a, e in pairs) / size))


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
    function = results_of(model)
    ours, theirs = (run_on(platform, function, *arguments) for platform in ("ocl", "cpu"))
    found = {name: Agreement(_distance(ours[name], theirs[name])) for name in ours}
    doubtful = [name for name, agreement in found.items() if not agreement.holds]
    exact = run_in_float64(function, *arguments) if doubtful else {}
    for name in doubtful:
        distances = (_distance(results[name], exact[name]) for results in (ours, theirs))
        found[name] = Agreement(found[name].from_cpu, *distances)
    return found
