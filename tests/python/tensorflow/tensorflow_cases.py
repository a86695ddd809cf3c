"""TensorFlow on the device. test_tensorflow.py runs these in a process with Keras on TensorFlow."""

import gc
import signal
import threading
import warnings

import anygpu
import numpy as np
import pytest
import tensorflow as tf
from tensorflow import keras

pytestmark = pytest.mark.usefixtures("all_on_device")


def normal(*shape):
    return np.random.standard_normal(shape).astype("float32")


def executions(function):
    before = anygpu.stats()["programs_run"]
    function()
    return anygpu.stats()["programs_run"] - before


def on_both(function, **tolerance):
    ours = function()
    with tf.device("CPU"):
        theirs = function()
    for one, other in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        np.testing.assert_allclose(
            one, other, **{"rtol": 1e-4, "atol": 1e-5} | tolerance, strict=True
        )
    return ours


def test_ops_and_variables_are_placed_on_the_device():
    x = normal(2, 3, 1, 2, 1, 2, 2)
    results = on_both(
        lambda: [tf.reduce_sum(tf.tanh(tf.Variable(x)), 1), tf.reshape(x, [-1, 4]), tf.range(5) * 2]
    )
    assert all(result.device.endswith("OCL:0") for result in results)


@pytest.mark.parametrize(
    "wrap", [lambda f: f, tf.function, lambda f: tf.function(f, jit_compile=True)]
)
def test_sizes_that_depend_on_data_are_never_padded(wrap):
    def run(x):
        kept = tf.boolean_mask(x, x[:, 0] > 0)
        return (
            tf.where(x > 0),
            kept,
            tf.transpose(kept + 1),
            tf.reduce_mean(kept + 1),
            *tf.unique(tf.cast(x[0], "int32")),
        )

    x = 2 * normal(6, 5)
    on_both(lambda: wrap(run)(tf.constant(x)))


@pytest.mark.parametrize(
    ("index", "is_whole"),
    [
        *((index, True) for index in [0, slice(5), slice(-1), (slice(None), 1)]),
        *((index, False) for index in [-1, slice(1), slice(-2, None)]),
    ],
)
def test_slices_of_what_was_padded_have_numpys_meaning(index, is_whole, on_device):
    x = 2 * normal(6, 5)
    run = tf.function(lambda x: tf.boolean_mask(x, x[:, 0] > 0)[index] + 1, jit_compile=True)
    with warnings.catch_warnings(record=True) as said, on_device():
        warnings.simplefilter("always")
        np.testing.assert_array_equal(run(tf.constant(x)), x[x[:, 0] > 0][index] + 1, strict=True)
    assert not (is_whole and any("op by op" in str(one.message) for one in said))


@pytest.mark.parametrize("jit", [False, True])
def test_a_function_is_one_execution(jit):
    weight, x = tf.Variable(np.eye(2, dtype="float32")), tf.constant([[1.0, 2], [3, 4]])

    @tf.function(jit_compile=jit)
    def step(x):
        weight.assign_add(x @ weight / 2)
        return tf.reduce_sum(tf.nn.relu(weight - 1))

    assert step(x).numpy() == 3
    assert executions(lambda: step(x)) == 1
    assert weight.device.endswith("OCL:0")
    np.testing.assert_allclose(weight, np.linalg.matrix_power(np.eye(2) + x.numpy() / 2, 2))


@pytest.mark.parametrize("jit", [False, True])
def test_shapes_counters_branches_and_lists_in_functions(jit):
    @tf.function(jit_compile=jit)
    def run(x, shape, ids):
        rows = tf.TensorArray("float32", 4)
        for i in tf.range(4):
            rows = rows.write(i, x[i] * 2 if x[i, 0] > 0 else -x[i])
        return tf.reshape(rows.stack(), shape), ids + tf.argmax(x, 1, output_type="int32")

    x = normal(4, 3)
    for shape in ([2, 6], [12, 1]):
        on_both(
            lambda shape=shape: run(tf.constant(x), tf.constant(shape), tf.constant([1, 2, 3, 4]))
        )


def test_a_gradient_through_a_function_with_a_loop():
    @tf.function
    def power(x):
        return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), (0, x))[1]

    x = tf.constant([2.0, 3.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = power(x)
    assert tape.gradient(y, x).numpy().tolist() == [32, 108]


def test_the_gradient_of_an_inner_function_is_part_of_the_execution():
    """As in Keras 2's recurrent layers, it hands shapes on, and has a constant on the CPU."""
    rows, weight = [tf.TensorSpec([None, 2])], tf.Variable([2.0, 3.0])

    @tf.function(input_signature=rows)
    def inner(x):
        with tf.device("CPU"):
            three = tf.constant(3.0)
        return tf.reduce_sum(
            tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * weight), (0, x))[1] * three,
            1,
        )

    @tf.function(input_signature=rows)
    def gradient(x):
        with tf.GradientTape() as tape:
            y = inner(x)
        return tape.gradient(y, weight)

    x = tf.ones((4, 2))
    assert gradient(x).numpy().tolist() == [48, 72]
    assert executions(lambda: gradient(x)) == 1


def test_strings_and_assertions_stay_in_a_function():
    @tf.function
    def run(x):
        tf.debugging.assert_positive(x, message="too small")
        return tf.strings.as_string(tf.cast(x * x, "int32"))

    assert run(tf.constant([2.0, 3.0])).numpy().tolist() == [b"4", b"9"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="too small"):
        run(tf.constant([-2.0, 3.0]))


def test_a_seed_repeats_the_draws_of_jit_compile():
    @tf.function(jit_compile=True)
    def compiled():
        return [tf.random.normal([9999]), tf.random.normal([9999]), tf.random.uniform([9999])]

    def draw():
        tf.random.set_seed(5)
        drawn = np.stack(compiled())
        tf.random.set_seed(None)
        return drawn

    drawn = draw()
    np.testing.assert_array_equal(drawn, draw())
    np.testing.assert_allclose(np.cov(drawn), np.diag([1, 1, 1 / 12]), atol=0.05)


def test_a_custom_loop_with_tf_nn_and_tf_data():
    images, labels, start = (
        normal(16, 8, 8, 2),
        np.random.randint(3, size=16),
        [normal(3, 3, 2, 4), normal(64, 3) / 8],
    )

    def train():
        taps, dense = weights = [tf.Variable(x) for x in start]

        def step(x, y):
            with tf.GradientTape() as tape:
                pooled = tf.nn.max_pool2d(
                    tf.nn.relu(tf.nn.conv2d(x, taps, 1, "SAME")), 2, 2, "VALID"
                )
                loss = tf.reduce_mean(
                    tf.nn.sparse_softmax_cross_entropy_with_logits(
                        y, tf.reshape(pooled, [-1, 64]) @ dense
                    )
                )
            for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
                weight.assign_sub(0.002 * gradient)
            return loss

        batches = (
            tf.data.Dataset.from_tensor_slices((images, labels))
            .map(lambda x, y: (x / 2, y))
            .batch(8)
            .prefetch(1)
        )
        return [run(*batch) for run in (step, tf.function(step)) for batch in batches], [
            w.numpy() for w in weights
        ]

    losses, _ = on_both(train)
    assert losses[2] < losses[0]


def test_an_embedding_and_an_lstm_train_as_on_the_cpu():
    tokens = np.random.randint(1, 20, (16, 6), dtype="int32")
    stack = [
        keras.Input((6,), dtype="int32"),
        keras.layers.Embedding(20, 4),
        keras.layers.LSTM(8),
        keras.layers.Dense(1),
    ]
    original = keras.Sequential(stack)

    def train():
        model = keras.models.clone_model(original)
        model.set_weights(original.get_weights())
        model.compile(keras.optimizers.Adam(0.01), "mse")
        return model.fit(tokens, tokens[:, -1] / 10, 8, 3, verbose=0, shuffle=False).history[
            "loss"
        ], model.get_weights()

    losses, _ = on_both(train, atol=1e-4)
    assert losses[-1] < losses[0]


def text_model():
    layers = keras.layers
    tokens = keras.Input((4,), dtype="int32")
    x = layers.Embedding(20, 4)(tokens)
    x = layers.MultiHeadAttention(1, 4, dropout=0.1)(x, x, use_causal_mask=True)
    x = layers.Dropout(0.1)(layers.LSTM(4)(x))
    model = keras.Model(tokens, layers.Dense(3)(x))
    model.compile(
        "adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"]
    )
    return model


def test_a_step_of_fit_is_one_execution_and_ctrl_c_loses_nothing(tmp_path):
    model = text_model()
    data = np.random.randint(20, size=(80, 4), dtype="int32"), np.random.randint(3, size=80)
    counts = [
        executions(lambda n=n: model.fit(*(x[:n] for x in data), 4, verbose=0)) for n in (8, 8, 80)
    ]
    assert counts[2] - counts[1] == 18

    for delay in np.linspace(0, 0.02, 10):
        timer = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
        start = keras.callbacks.LambdaCallback(on_train_begin=lambda _, timer=timer: timer.start())
        gc.disable()  # Python drops an interrupt that comes in a destructor.
        with pytest.raises(KeyboardInterrupt):
            model.fit(*(np.tile(x.T, 500).T for x in data), 4, verbose=0, callbacks=[start])
        gc.enable()
    model.save(tmp_path / "model.keras")
    assert np.isfinite(model.fit(*data, 4, verbose=0).history["loss"]).all()


def test_a_function_is_cut_where_it_needs_the_cpu():
    weight = tf.Variable(np.eye(2, dtype="float32"))

    @tf.function
    def step(x):
        text = tf.strings.as_string(tf.reduce_sum(x @ weight), precision=0)
        weight.assign_add(tf.strings.to_number(text) * tf.nn.relu(x) / 10)
        return text

    x = tf.constant([[1.0, 2], [3, 4]])
    assert [step(x).numpy() for _ in range(2)] == [b"10", b"64"]
    assert executions(lambda: step(x)) == 2


def test_checkpoints_and_saved_models_cross_between_devices(tmp_path):
    class Net(tf.Module):
        def __init__(self):
            self.weight = tf.Variable(normal(3, 3))

        @tf.function(input_signature=[tf.TensorSpec([None, 3])], jit_compile=True)
        def __call__(self, x):
            return tf.nn.softmax(x @ self.weight)

    x = normal(2, 3)
    for first, second in (("CPU", "OCL"), ("OCL", "CPU")):
        with tf.device(first):
            net = Net()
            expected = net(x)
            tf.saved_model.save(net, str(tmp_path / first))
            checkpoint = tf.train.Checkpoint(net).write(str(tmp_path / "checkpoint"))
        with tf.device(second):
            loaded, restored = tf.saved_model.load(str(tmp_path / first)), Net()
            tf.train.Checkpoint(restored).read(checkpoint)
            for found in (
                loaded(x),
                loaded.signatures["serving_default"](x=tf.constant(x))["output_0"],
                restored(x),
            ):
                assert second in found.device
                np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_function_updates_variables_in_place():
    def allocations():
        return anygpu.stats()["bytes_in_use"], anygpu.stats()["peak_bytes"]

    size = (allocations()[1] + 2**22) // 4
    weight, table = tf.Variable(np.ones(size, "f")), tf.constant([1.0, 2.0])
    held, peak = allocations()

    @tf.function
    def plain():
        weight.assign_add(weight)

    @tf.function
    def checked(index):
        weight.assign(weight * tf.gather(table, index))

    plain()
    checked(tf.constant(1))
    assert allocations()[1] < max(peak, held) + 2**20
    with pytest.raises(tf.errors.InvalidArgumentError):
        checked(tf.constant(2))
    earlier = weight.read_value()
    plain()
    assert (earlier.numpy() == 4).all()
    assert (weight.numpy() == 8).all()
