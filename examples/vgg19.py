"""Times VGG-19 on batches of 8 images of 224 x 224. Plain Keras.

anygpu run examples/vgg19.py
"""

import argparse
import time

import keras
import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=10)
    parser.add_argument("--weights", help='"imagenet" downloads them; the default is random')
    options = parser.parse_args()

    model = keras.applications.VGG19(weights=options.weights)
    pixels = np.random.default_rng(0).uniform(0, 255, (8, 224, 224, 3)).astype("float32")
    images = keras.applications.vgg19.preprocess_input(pixels)
    model.predict_on_batch(images)  # The first batch compiles.

    start = time.perf_counter()
    for _ in range(options.batches):
        scores = model.predict_on_batch(images)
    seconds = (time.perf_counter() - start) / options.batches
    print(f"{seconds * 1000:.1f} ms a batch; classes {scores.argmax(axis=1)}")


if __name__ == "__main__":
    main()
