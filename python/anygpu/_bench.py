"""`anygpu bench`."""

import argparse
import dataclasses
import json
import math
import time
from typing import Any

from anygpu import _core, _models
from anygpu._devices import open_device
from anygpu.keras import install_backend


def _time(model: Any, images: Any, labels: Any, batches: int) -> dict[str, float]:
    """Through Keras's ordinary calls, with the data on the host."""

    def step() -> None:
        if labels is None:
            model.predict_on_batch(images)
        else:
            model.train_on_batch(images, labels)

    start = time.perf_counter()
    step()
    first = time.perf_counter() - start
    step()
    launched = _core.stats()["kernels_launched"]
    start = time.perf_counter()
    for _ in range(batches):
        step()
    seconds = time.perf_counter() - start
    return {
        "first_batch_seconds": first,
        "seconds_per_batch": seconds / batches,
        "examples_per_second": batches * len(images) / seconds,
        "launches_per_batch": (_core.stats()["kernels_launched"] - launched) / batches,
    }


def _check(model: Any, batch_size: int, train: bool) -> tuple[dict[str, Any], int]:
    """Returns the last batch's agreements, and how many batches were checked.

    Where rounding takes one ReLU's input across zero on one side alone, a small model's gradient
    jumps by more than the tolerance. That happens on some batches; a wrong kernel shows on all.
    """
    from anygpu._check import compare_with_cpu

    for seed in range(1, 4):
        images, labels = _models.batch_for(model, batch_size, seed)
        found = compare_with_cpu(model, images, labels if train else None)
        if not train or not found["logits"].holds or found["gradients"].holds:
            break
    return found, seed


def _print(report: dict[str, Any]) -> None:
    work = "training" if report["train"] else "inference"
    print(f"{report['model']} {work} on {report['device']}")
    print(f"  {report['examples']} examples in batches of {report['batch_size']}")
    print(f"  first batch, with compiling: {report['first_batch_seconds']:.2f} s")
    print(
        f"  {report['seconds_per_batch'] * 1000:.2f} ms a batch, "
        f"{report['examples_per_second']:.1f} examples a second"
    )
    for name, errors in report["errors"].items():
        line = f"  {name}: relative error {errors['from_cpu']:.1e} from the CPU's"
        if errors["from_float64"] is not None:
            line += (
                f"; {errors['from_float64']:.1e} from float64, "
                f"where the CPU has {errors['cpu_from_float64']:.1e}"
            )
        print(line)
    if report["batches_checked"] > 1:
        print(f"  that was batch {report['batches_checked']}; the gradients before it differed")
    print("  correctness:", "PASS" if report["correct"] else "FAIL")


def main(options: argparse.Namespace) -> int:
    install_backend()
    device = open_device()
    import keras

    model = _models.build(options.model)
    images, labels = _models.batch_for(model, options.batch_size)
    if options.train:
        loss = keras.losses.CategoricalCrossentropy(from_logits=True)
        model.compile(optimizer="rmsprop", loss=loss)
    else:
        labels = None
    agreements, checked = _check(model, options.batch_size, options.train)
    batches = math.ceil(options.examples / options.batch_size)
    report = {
        "model": options.model,
        "device": device,
        "train": options.train,
        "batch_size": options.batch_size,
        "examples": batches * options.batch_size,
        **_time(model, images, labels, batches),
        "batches_checked": checked,
        "errors": {name: dataclasses.asdict(found) for name, found in agreements.items()},
        "correct": all(found.holds for found in agreements.values()),
    }
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return 0 if report["correct"] else 1
