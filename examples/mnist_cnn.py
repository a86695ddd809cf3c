"""Trains a small CNN on Fashion-MNIST, saves it and loads it again. Plain Keras.

anygpu run examples/mnist_cnn.py
"""

import argparse
import gzip
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers


def load_data(folder: Path) -> Any:
    """Reads the files of Debian's dataset-fashion-mnist, or else has Keras download them."""
    if not folder.is_dir():
        return keras.datasets.fashion_mnist.load_data()

    def read(name: str, header_bytes: int) -> Any:
        contents = gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header_bytes)

    return [
        (read(f"{part}-images-idx3", 16).reshape(-1, 28, 28), read(f"{part}-labels-idx1", 8))
        for part in ("train", "t10k")
    ]


def prepare(images: Any, labels: Any, count: int | None = None) -> tuple[Any, Any]:
    return (
        images[:count, :, :, None].astype("float32") / 255,
        keras.utils.to_categorical(labels[:count], 10).astype("float32"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--examples", type=int, help="use only so many images")
    options = parser.parse_args()
    train, test = load_data(options.data)
    x_train, y_train = prepare(train[0], train[1], options.examples)
    x_test, y_test = prepare(test[0], test[1], options.examples)

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 5, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(32, 5, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(optimizer="rmsprop", loss="categorical_crossentropy", metrics=["accuracy"])
    model.fit(x_train, y_train, epochs=options.epochs, verbose=2)
    _, accuracy = model.evaluate(x_test, y_test, verbose=0)
    print(f"test accuracy: {accuracy:.4f}")

    model.save("model.h5")
    loaded = keras.models.load_model("model.h5")
    print("first predictions:", loaded.predict(x_test[:10], verbose=0).argmax(axis=1))


if __name__ == "__main__":
    main()
