"""The first images of Debian's dataset-fashion-mnist, for TensorFlow's tutorials."""

import gzip
from pathlib import Path

import numpy as np


def load(count):
    """Images of 28 x 28 x 1 from 0 to 1, and their labels."""

    def read(name, header, size):
        with gzip.open(Path("/usr/share/datasets/fashion-mnist", name)) as file:
            return np.frombuffer(file.read(header + size), "uint8", offset=header)

    images = read("t10k-images-idx3-ubyte.gz", 16, count * 784).reshape(-1, 28, 28, 1)
    return images.astype("float32") / 255, read("t10k-labels-idx1-ubyte.gz", 8, count)
