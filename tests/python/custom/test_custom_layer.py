"""A custom op in a Keras layer. A process has one backend, so this file is also a program."""

import anygpu
import keras
import numpy as np

product = anygpu.tile(
    "function (X[N, K], W[K, M]) -> (Y) { Y[n, m: N, M] = +(X[n, k] * W[k, m]); }"
)


class Own(keras.layers.Layer):
    def build(self, shape):
        self.kernel = self.add_weight((shape[1], 4), "ones")

    def call(self, x):
        return product(x, self.kernel)


def test_the_layer_trains_as_the_built_in_one():
    x, weights = np.random.default_rng(0).uniform(-1, 1, (6, 5)).astype("float32"), []
    for layer in Own(), keras.layers.Dense(4, None, False, "ones"):
        model = keras.Sequential([keras.Input([5]), layer])
        assert model.output_shape == (None, 4)
        model.compile("sgd", "mse")
        before = anygpu.stats()
        model.train_on_batch(x, x[:, :4])
        weights += model.get_weights()
        assert anygpu.stats()["kernels_launched"] > before["kernels_launched"]
        assert anygpu.stats()["host_fallbacks"] == before["host_fallbacks"]
    assert (weights[0] != 1).all()
    np.testing.assert_allclose(*weights, rtol=1e-6)


def test_it_does_so_on_pytorch_too(python):
    python(__file__, KERAS_BACKEND="torch", KERAS_TORCH_DEVICE="ocl")


if __name__ == "__main__":
    assert keras.backend.backend() == "torch"
    test_the_layer_trains_as_the_built_in_one()
