"""Times our compiler, without the driver's, on training steps of 30 and of 300 layers."""

import os
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
from anygpu import _core


def training_step(layers: int) -> bytes:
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
        return max((path.read_bytes() for path in Path(folder).iterdir()), key=len)


def seconds_to_compile(step: bytes, times: int) -> float:
    start = time.process_time()
    for _ in range(times):
        _core.kernels_for(step, "rx580")
    return (time.process_time() - start) / times


if __name__ == "__main__":
    small, large = training_step(30), training_step(300)
    # In turns of about equal length, so that a busy machine slows both alike.
    turns = [(seconds_to_compile(small, 10), seconds_to_compile(large, 1)) for _ in range(5)]
    few, many = np.median(turns, axis=0)
    print(f"30 layers: {few:.2f} s; 300 layers: {many:.2f} s; ratio {many / few:.1f}")
