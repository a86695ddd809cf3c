"""Times our compiler, without the driver's, on training steps of 30 and of 300 layers."""

import os
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
from anygpu import _core


def seconds_to_compile(layers: int) -> float:
    stack = [keras.Input((16, 16, 16))]
    for _ in range(layers):
        stack += [
            keras.layers.Conv2D(16, 3, padding="same"),
            keras.layers.BatchNormalization(),
            keras.layers.ReLU(),
        ]
    model = keras.Sequential(stack)
    model.compile("adam", "mse")
    batch = np.ones((8, 16, 16, 16), "float32")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANYGPU_DEV_DUMP"] = folder
        model.train_on_batch(batch, batch)
        del os.environ["ANYGPU_DEV_DUMP"]
        step = max((path.read_bytes() for path in Path(folder).iterdir()), key=len)

    def once() -> float:
        start = time.process_time()
        _core.kernels_for(step, "rx580")
        return time.process_time() - start

    return min(once() for _ in range(3))


if __name__ == "__main__":
    few, many = seconds_to_compile(30), seconds_to_compile(300)
    print(f"30 layers: {few:.2f} s; 300 layers: {many:.2f} s; ratio {many / few:.1f}")
