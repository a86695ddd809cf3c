"""The Keras models that we time and check, with weights that keep a signal alive."""

from typing import Any

import numpy as np


def _mnist_cnn(keras: Any) -> Any:
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 5, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(32, 5, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dense(10),
        ]
    )


def build(name: str, **options: Any) -> Any:
    """A model that gives logits. Names match whatever their case and underscores."""
    import keras

    known = {"mnist_cnn": None} | {
        key: make for key, make in vars(keras.applications).items() if key[0].isupper()
    }
    matches = [k for k in known if k.lower().replace("_", "") == name.lower().replace("_", "")]
    if not matches:
        raise RuntimeError(f"there is no model {name!r}: choose from {', '.join(known).lower()}")
    make = known[matches[0]]
    keras.utils.set_random_seed(0)  # Dropout takes its seed when the model is built.
    if make is None:
        return seed_weights(_mnist_cnn(keras))
    return seed_weights(make(weights=None, classifier_activation=None, **options))


def seed_weights(model: Any) -> Any:
    """Sets seeded weights that keep the variance from layer to layer.

    With Keras's default weights a deep network's output hardly depends on its input, and a
    wrong kernel would pass any comparison.
    """
    random = np.random.default_rng(0)
    for weight in model.weights:
        if not weight.trainable and not weight.name.startswith("moving_"):
            continue
        noise = random.standard_normal(weight.shape, dtype="float32")
        if len(weight.shape) > 1:
            is_depthwise = len(weight.shape) == 4 and weight.shape[-1] == 1
            inputs = np.prod(weight.shape[: -2 if is_depthwise else -1])
            weight.assign(noise * np.sqrt(2 / inputs, dtype="float32"))
        else:
            is_scale = weight.name in ("gamma", "moving_variance")
            weight.assign(np.exp(0.1 * noise) if is_scale else 0.1 * noise)
    return model


def batch_for(model: Any, size: int, seed: int = 1) -> tuple[Any, Any]:
    """Seeded images, and labels in one-hot form."""
    random = np.random.default_rng(seed)
    shape = [224 if extent is None else extent for extent in model.input_shape[1:]]
    classes = model.output_shape[-1]
    labels = np.eye(classes, dtype="float32")[random.integers(classes, size=size)]
    return random.standard_normal((size, *shape), dtype="float32"), labels
