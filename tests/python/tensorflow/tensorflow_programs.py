"""Programs that must end the same with anygpu as without. test_tensorflow.py runs this both ways.

Each yields values, and `tried` turns an error into one. They are pickled to the file that is named.
"""

import pickle
import re
import sys
from pathlib import Path

import anygpu
import keras
import numpy as np
import tensorflow as tf

PROGRAMS = {}
HAS_DEVICE = bool(tf.config.list_physical_devices("OCL"))
MODES = lambda f: f, tf.function
X = np.arange(12, dtype="float32").reshape(4, 3) / 10


def program(function):
    PROGRAMS[function.__name__] = function


def tried(function, *arguments):
    """An error gives its class and its cause, without the names of functions and nodes."""
    try:
        return function(*map(tf.constant, arguments))
    except tf.errors.OpError as error:
        last_line = error.message.strip().rpartition("}} ")[2].splitlines()
        cause = [line for line in last_line if line.strip() and "[[" not in line][-1]
        return (
            f"{type(error).__name__}: {re.sub(r'[[]Op:.*| name: .*|Error in user.*::', '', cause)}"
        )


@program
def seeds():
    draws = (
        lambda: tf.random.uniform([3], seed=4),
        lambda: [tf.random.normal([3]), tf.nn.dropout(X, 0.5) * 2],
        lambda: [tf.random.shuffle(x, seed=3) for x in (tf.range(8), tf.range(8.0))],
        lambda: tf.random.categorical(X, 5),
        lambda: tf.random.stateless_truncated_normal([3], [1, 2]),
    )
    for mode in MODES:
        for draw in map(mode, draws):
            for _ in range(2):
                tf.random.set_seed(1)
                yield draw(), draw()
    inner = tf.function(lambda: tf.random.uniform([2], seed=1) * 2)
    outer = tf.function(lambda: [inner(), inner()])
    yield inner(), outer(), outer(), inner()
    generator = tf.random.Generator.from_seed(3)
    yield generator.normal([3]), tf.function(generator.uniform)([3]), generator.state
    yield generator.binomial([1], [9.0], [0.5]), generator.state
    tf.random.set_seed(None)
    yield tried(lambda high: tf.random.uniform([2], 3, high, tf.int32), 3)


@program
def lists():
    @tf.function
    def squares(n, size, grows):
        found = tf.TensorArray(tf.float32, size, dynamic_size=grows)
        for i in tf.range(n):
            found = found.write(i, tf.cast(i, tf.float32) ** 2 * X[0])
        return found.stack(), found.size()

    for count, size, grows in ((3, 0, True), (3, 4, False), (5, 4, False)):
        yield tried(lambda n, size=size, grows=grows: squares(n, size, grows), count)
    read = tf.function(lambda i: tf.TensorArray(tf.float32, 4).unstack(X).read(i) + 1)
    yield tried(read, 3), tried(read, 4)

    @tf.function
    def ragged(x):
        found = tf.TensorArray(tf.float32, 3, infer_shape=False)
        for i in tf.range(3):
            found = found.write(i, x[: 3 - i] * 2)
        return found.concat(), found.read(2)

    yield ragged(tf.constant(X))

    @tf.function
    def appended(x):
        rows = tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=[3])
        rows = tf.raw_ops.TensorListPushBack(input_handle=rows, tensor=x[0] + 1)
        return tf.raw_ops.TensorListStack(
            input_handle=rows, element_shape=-1, element_dtype=x.dtype
        )

    yield appended(tf.constant(X))


@program
def loops():
    @tf.function
    def doubled(x):
        for _ in tf.range(2):
            tf.autograph.experimental.set_loop_options(
                shape_invariants=[(x, tf.TensorShape([None, 3]))]
            )
            x = tf.concat([x, x + 1], 0)
        return x

    @tf.function
    def until_it_fails(table):
        i = 0
        while tf.gather(table, i) >= 0:
            i += 1
        return i

    @tf.function
    def until_an_assertion(x):
        while x > 0:
            x += 1
            tf.debugging.assert_less(x, 5.0, "far enough")
        return x

    yield doubled(tf.constant(X)), tried(until_an_assertion, 1.0)
    yield tried(until_it_fails, [1, 2, -1]), tried(until_it_fails, [1, 2, 3])
    x = tf.constant(X)
    power = tf.function(
        lambda x: (tf.while_loop(lambda y: y[0, 1] < 2, lambda y: [y * 2 + x], [x]), x)
    )
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = power(x)
    yield tape.gradient(y, x)


@program
def checks():
    def guarded(x):
        tf.debugging.assert_positive(x, "too small")
        return x * 2

    for mode in MODES:
        for function, good, bad in (
            (lambda i: tf.gather(X, i) + 1, [3], [4]),
            (lambda i: tf.constant(X)[i] + 1, -4, 4),
            (lambda i: tf.tensor_scatter_nd_add(X, [i], X[:1]), [3], [-1]),
            (lambda i: 7 // i, [2], [0]),
            (lambda i: tf.nn.sparse_softmax_cross_entropy_with_logits(i, X[:1]), [2], [3]),
            (lambda x: tf.debugging.check_numerics(1 / x, "lost"), [1.0], [0.0]),
            (lambda x: tf.cast(x, tf.int32), [-2.5], [np.nan]),
            (tf.linalg.cholesky, [[4.0]], [[-4.0]]),
            (tf.linalg.inv, [[4.0]], [[0.0]]),
            (guarded, 1.0, -1.0),
        ):
            run = mode(function)
            yield tried(run, good), tried(run, bad), tried(run, good)


@program
def jit_compile_keeps_xlas_meaning():
    def unchecked(i):
        tf.debugging.assert_less(i, 4)
        return tf.gather(X, i) + 1

    compiled = tf.function(unchecked, jit_compile=True)
    yield tried(compiled, [9]), tried(tf.function(lambda i: compiled(i) + tf.gather(X, i - 6)), [9])
    yield tried(tf.function(tf.strings.length, jit_compile=True), "a").partition(":")[0]


@program
def variables_after_an_error():
    steps, table = tf.Variable(0), tf.Variable(X)

    @tf.function
    def step(rows):
        with tf.control_dependencies([steps.assign_add(1)]):
            table.scatter_add(tf.IndexedSlices(tf.gather(table, rows), rows))
        return table.assign(table * 2)

    for rows in ([1], [4], [2]):
        yield tried(step, rows), steps.numpy(), table.numpy()
    yield tried(lambda x: table.assign_add(x), X[0]), tried(table.sparse_read, [7]), table.numpy()
    slot = tf.Variable(X + 1)
    tf.raw_ops.ResourceSparseApplyAdagrad(
        var=table.handle, accum=slot.handle, lr=0.1, grad=X[:1], indices=[2]
    )
    yield table, slot
    with tf.device("CPU"):
        yield step([0]), tf.function(lambda: table * 2, jit_compile=True)()
        beside = tf.Variable(X)
    yield tf.function(lambda: table.assign_add(beside.assign_add(table) * 2))(), beside
    growing, empty = tf.Variable([], shape=[None]), tf.Variable([])
    grow = tf.function(lambda: growing.assign(tf.concat([growing + 1, empty, [0]], 0)))
    yield grow(), grow()
    assign = tf.function(lambda x: table.assign(x * 2), input_signature=[tf.TensorSpec([None, 3])])
    yield tried(assign, X[:2]), table


@program
def effects_in_order():
    seen, total = [], tf.Variable(1.0)
    words = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), 0)

    def note(x):
        seen.append(float(x))
        return total.assign(total * 3)

    @tf.function
    def run(texts):
        for text in tf.data.Dataset.from_tensor_slices(texts):
            total.assign_add(tf.cast(words.lookup(text), tf.float32))
        for _ in tf.range(2):
            with tf.control_dependencies([tf.py_function(note, [total.assign_add(1)], tf.float32)]):
                total.assign_sub(2)
        return total + 0

    yield run(tf.constant(["b", "c", "a"])), seen


@program
def datasets():
    table = tf.Variable(X)
    rows = tf.data.Dataset.range(5).map(
        lambda i: tf.gather(table, i) + tf.random.uniform([], seed=2)
    )
    yield list(rows.take(4)), tried(lambda: list(rows)).partition(":")[0]
    yield tried(lambda: list(tf.data.Dataset.range(5).map(lambda i: tf.gather(X, i))))


def session_training(use_resource):
    """Without resources it also has TensorFlow 1's control flow."""
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        v1.set_random_seed(1)
        rows, trains = v1.placeholder(tf.int32, [None]), v1.placeholder(tf.bool, [])
        weight = v1.Variable(v1.random_normal([3, 3]), use_resource=use_resource)
        runs = v1.Variable(0, use_resource=use_resource)
        hidden = tf.tanh(tf.gather(X, rows) @ weight)
        hidden = v1.nn.dropout(hidden, rate=0.5)
        if not use_resource:
            v1.disable_control_flow_v2()
        hidden = tf.cond(trains, lambda: hidden * 2, lambda: hidden @ weight)
        hidden = tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x / 2), (0, hidden))[1]
        square = weight @ weight
        total = tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x + square), (0, X[:3]))[1]
        v1.enable_control_flow_v2()
        loss = tf.reduce_sum(tf.square(hidden @ weight - 1))
        with tf.control_dependencies([runs.assign_add(1)]):
            step = v1.train.AdamOptimizer(0.1).minimize(loss, var_list=[weight])
        session.run(v1.global_variables_initializer())
        yield session.run(total @ weight)
        graph.finalize()
        before, launched = graph.as_graph_def(), anygpu.stats()["kernels_launched"]
        for is_training in (True, False, True):
            yield session.run([loss, step], {rows: [3, 1], trains: is_training})[0]
        yield session.run([weight, runs]), session.run(loss, {hidden: X})
        yield tried(lambda: session.run(loss, {rows: [4, 1], trains: True})).partition(":")[0]
        assert graph.as_graph_def() == before
        assert (anygpu.stats()["kernels_launched"] > launched) == HAS_DEVICE


@program
def sessions():
    yield from session_training(False)
    yield from session_training(True)


@program
def strategies():
    strategy = tf.distribute.MirroredStrategy()
    with strategy.scope():
        weight = tf.Variable(X, aggregation=tf.VariableAggregation.SUM)
    assert ("OCL" in weight.device) == HAS_DEVICE

    def step(x):
        weight.assign_add(tf.distribute.get_replica_context().all_reduce("sum", x * weight))
        return tf.reduce_sum(weight, 1)

    for mode in MODES:
        run = mode(lambda x: strategy.reduce("mean", strategy.run(step, (x,)), 0))
        for x in strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(X)):
            yield run(x), weight.numpy()


@program
def suppression_and_dlpack():
    boxes = tf.constant([[0, 0, 1, 1], [0, 0, 0.9, 1], [2, 2, 3, 3]]) + 1
    scores = tf.constant([0.9, 0.8, 0.7])
    for mode in MODES:
        yield mode(lambda: tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 9)))()
        yield mode(
            lambda: tf.image.non_max_suppression_with_scores(boxes, scores, 9, 0.5, 0.0, 0.5)
        )()
    yield tuple(
        tf.image.combined_non_max_suppression(boxes[None, :, None], scores[None, :, None], 4, 4)
    )
    yield tf.experimental.dlpack.from_dlpack(tf.experimental.dlpack.to_dlpack(boxes)) * 2
    yield np.from_dlpack(boxes)


@program
def keras_models():
    keras.utils.set_random_seed(1)
    layers = keras.layers
    stack = [layers.Embedding(9, 4), layers.Dropout(0.5), layers.Flatten(), layers.Dense(3)]
    model = keras.Sequential([keras.Input((2,), dtype="int32"), *stack])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    tokens, labels = np.arange(8).reshape(4, 2), np.arange(4) % 3
    yield model.jit_compile, model.fit(tokens, labels, 4, 2, verbose=0).history["loss"]
    for wrong in ((tokens + 2, labels), (tokens, labels + 1)):
        yield tried(lambda wrong=wrong: model.fit(*wrong, 4, verbose=0, shuffle=False))
        yield model.get_weights()
    lite = tf.lite.Interpreter(
        model_content=tf.lite.TFLiteConverter.from_keras_model(model).convert()
    )
    lite.allocate_tensors()
    lite.set_tensor(lite.get_input_details()[0]["index"], np.array([[1, 2]], "int32"))
    lite.invoke()
    yield lite.get_tensor(lite.get_output_details()[0]["index"])


def as_arrays(values):
    return [
        np.asarray(one.numpy() if tf.is_tensor(one) else one) for one in tf.nest.flatten(values)
    ]


if __name__ == "__main__":
    names = sys.argv[2:] or PROGRAMS
    outcomes = {name: [x for one in PROGRAMS[name]() for x in as_arrays(one)] for name in names}
    Path(sys.argv[1]).write_bytes(pickle.dumps(outcomes))
