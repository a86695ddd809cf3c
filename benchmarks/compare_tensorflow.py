"""Times Keras's compiled ResNet-50 step on our device, through TensorFlow and through JAX."""

import argparse
import json
import os
import subprocess
import sys

import anygpu
from anygpu._bench import models
from timing import show, time_calls


def measure(batch: int, side: int) -> None:
    import keras

    model = models.build("resnet50", input_shape=(side, side, 3))
    model.compile("adam", keras.losses.CategoricalCrossentropy(from_logits=True), jit_compile=True)
    data = models.batch_for(model, batch)
    loss = float(model.train_on_batch(*data))
    times = time_calls(lambda: model.train_on_batch(*data), lambda _: None)
    before = anygpu.stats()
    model.train_on_batch(*data)
    counts = {k: anygpu.stats()[k] - before[k] for k in ("kernels_launched", "programs_run")}
    print(json.dumps({"times": times, "loss": loss, **counts}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--side", type=int, default=224, help="of the images")
    parser.add_argument("--here", action="store_true", help="time KERAS_BACKEND in this process")
    options = parser.parse_args()
    if options.here:
        return measure(options.batch_size, options.side)
    medians = []
    for backend in ("tensorflow", "jax"):
        settings = os.environ | {"KERAS_BACKEND": backend, "ANYGPU_TUNE": "off"}
        output = subprocess.check_output([sys.executable, *sys.argv, "--here"], env=settings)
        report = json.loads(output.splitlines()[-1])
        medians.append(report["times"]["median"])
        print(f"{backend}: {show(report.pop('times'))} ms, {report}", flush=True)
    print(f"ratio {medians[0] / medians[1]:.2f}")


if __name__ == "__main__":
    main()
