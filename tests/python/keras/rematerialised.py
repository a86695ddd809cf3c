"""Trains a model with each kind of rematerialisation, and last with none, on Keras's backend.

Prints the peak of device memory after each. A peak never falls, so this needs a process of its own.
"""

import anygpu
import keras
import numpy as np


class Block(keras.layers.Layer):
    def __init__(self, wrap):
        super().__init__()
        self.wrap = wrap

    def build(self, shape):
        self.wide, self.narrow = self.add_weight((8, 256)), self.add_weight((256, 8))

    def call(self, x):
        return self.wrap(lambda x: x + keras.ops.tanh(x @ self.wide) @ self.narrow)(x)


def train(wrap, mode):
    keras.utils.set_random_seed(0)
    with keras.RematScope(mode):
        model = keras.Sequential([keras.Input((8,)), *(Block(wrap) for _ in range(8))])
    model.compile("sgd", "mse")
    x = np.linspace(-1, 1, 8192, dtype="float32").reshape(-1, 8)
    model.train_on_batch(x, -x)
    print(anygpu.stats()["peak_bytes"])
    return model.get_weights()[0]


weights = [train(keras.remat, None)]
if keras.backend.backend() == "jax":  # On TensorFlow, Keras cannot trace a layer in such a scope.
    weights.append(train(lambda f: f, "full"))
plain = train(lambda f: f, None)
for one in weights:
    np.testing.assert_allclose(one, plain, atol=1e-6)
assert anygpu.stats()["host_fallbacks"] == 0
