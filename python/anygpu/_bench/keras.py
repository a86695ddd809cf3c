"""`anygpu bench keras`."""

import argparse

from anygpu._bench import Subject, models
from anygpu._bench.agreement import Agreement
from anygpu._devices import open_device
from anygpu.keras import install_backend


def subject(options: argparse.Namespace) -> Subject:
    install_backend("jax")
    device = open_device()
    import keras

    from anygpu._bench.check import compare_with_cpu

    model = models.build(options.model)
    images, labels = models.batch_for(model, options.batch_size)

    def check() -> dict[str, Agreement]:
        return compare_with_cpu(model, images, labels if options.train else None)

    if not options.train:
        return Subject(device, lambda: model.predict_on_batch(images), check)
    model.compile(optimizer="rmsprop", loss=keras.losses.CategoricalCrossentropy(from_logits=True))
    return Subject(device, lambda: model.train_on_batch(images, labels), check)
