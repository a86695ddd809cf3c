"""Keeps a Keras model's weights when a step fails or is interrupted.

Keras's JAX trainer empties the model's variables before the first step, donates their values to
each step, and fills them after the last. An error in between would lose them. So they are not
emptied, since donation frees their memory just as well, and the model is told of each step's
results at once.
"""

import functools
import itertools
from contextvars import ContextVar, copy_context
from typing import Any

import jax

from anygpu._imports import when_imported
from anygpu._interrupts import raise_postponed

_RUNNING = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch")
# The parts of a step's state, by their number.
_PARTS = {
    len(parts): [f"{part}_variables" for part in parts]
    for parts in (
        ("trainable", "non_trainable"),
        ("trainable", "non_trainable", "metrics"),
        ("trainable", "non_trainable", "optimizer", "metrics"),
    )
}
_model: ContextVar[Any] = ContextVar("model", default=None)
"""The one whose step function is being made."""


def _tell(model: Any, state: Any) -> None:
    if not isinstance(next(itertools.chain(*state), None), jax.core.Tracer):
        vars(model)["_jax_state"] = dict(zip(_PARTS[len(state)], state, strict=True))


def _telling_jit(jit: Any) -> Any:
    def telling(function: Any, **options: Any) -> Any:
        compiled, model = jit(function, **options), _model.get()

        def step(state: Any, data: Any) -> Any:
            results = None
            try:
                results = compiled(state, data)
                _tell(model, results[1])
            except BaseException:
                if results is not None:
                    _tell(model, results[1])
                raise
            raise_postponed()
            return results

        return step if model is not None and options.get("donate_argnums") == 0 else compiled

    return telling


def _naming_its_model(make_function: Any) -> Any:
    @functools.wraps(make_function)
    def make(model: Any, *arguments: Any, **options: Any) -> Any:
        context = copy_context()
        context.run(_model.set, model)
        return context.run(make_function, model, *arguments, **options)

    return make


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


def _forgetting_older_state(get_state: Any) -> Any:
    def get(model: Any, *arguments: Any, **options: Any) -> Any:
        if model._jax_state_synced:
            vars(model)["_jax_state"] = None
        return get_state(model, *arguments, **options)

    return get


def _adapt(module: Any) -> None:
    trainer: Any = getattr(module, "JAXTrainer", None) or getattr(module, "Trainer", None)
    used = ("_purge_model_variables", "_get_jax_state", "jax_state_sync")
    if not all(hasattr(trainer, name) for name in used):
        return
    trainer._purge_model_variables = lambda *arguments, **options: None
    trainer._get_jax_state = _forgetting_older_state(trainer._get_jax_state)
    for name in _RUNNING:
        setattr(trainer, name, _syncing_on_error(getattr(trainer, name)))
    if hasattr(module, "jit"):
        module.jit = _telling_jit(module.jit)
        for kind in ("train", "test", "predict"):
            name = f"make_{kind}_function"
            setattr(trainer, name, _naming_its_model(getattr(trainer, name)))


when_imported("keras.src.backend.jax.trainer", _adapt)
