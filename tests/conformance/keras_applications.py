"""The logits of every architecture in keras.applications, against JAX on the CPU."""

import jax
import keras
import numpy as np
import pytest
from anygpu._bench import check, models

NAMES = [name for name in vars(keras.applications) if name[0].isupper()]


def settle_statistics(model, images):
    """Gives each batch normalisation the statistics of its input, so that no signal dies."""
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    values = [
        [v.value for v in vs] for vs in (model.trainable_variables, model.non_trainable_variables)
    ]
    settled = jax.jit(lambda *a: model.stateless_call(*a, training=True)[1])(*values, images)
    for variable, value in zip(model.non_trainable_variables, settled, strict=True):
        variable.assign(value)


@pytest.mark.parametrize("name", NAMES)
def test(name):
    with jax.default_device(jax.devices("cpu")[0]):
        model = models.build(name, input_shape=(96, 96, 3))
        # ConvNeXt divides its input by the spread of pixel values, and has no statistics to settle.
        images = models.batch_for(model, 2)[0] * (60 if name.startswith("ConvNeXt") else 1)
        settle_statistics(model, models.batch_for(model, 8, seed=2)[0])
        logits = np.asarray(jax.jit(model)(images))
        assert np.linalg.norm(logits[0] - logits[1]) > 0.01 * np.linalg.norm(logits[0]), "no signal"
    agreement = check.compare_with_cpu(model, images)["logits"]
    assert agreement.holds, agreement
