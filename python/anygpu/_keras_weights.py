"""Keeps a Keras model's weights when a step fails, for want of memory for instance.

Keras's JAX trainer empties the model's variables before the first step and fills them after the
last, so an error in between would lose them. Donation frees their memory just as well.
"""

import functools
from typing import Any

from anygpu._imports import when_imported


def _syncing_on_error(method: Any) -> Any:
    @functools.wraps(method)
    def guarded(model: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return method(model, *arguments, **options)
        except BaseException:
            model.jax_state_sync()
            model._jax_state = None
            raise

    return guarded


def _adapt(module: Any) -> None:
    trainer: Any = getattr(module, "JAXTrainer", None) or getattr(module, "Trainer", None)
    if hasattr(trainer, "_purge_model_variables") and hasattr(trainer, "jax_state_sync"):
        trainer._purge_model_variables = lambda *arguments, **options: None
        for name in ("fit", "evaluate", "predict"):
            setattr(trainer, name, _syncing_on_error(getattr(trainer, name)))


when_imported("keras.src.backend.jax.trainer", _adapt)
