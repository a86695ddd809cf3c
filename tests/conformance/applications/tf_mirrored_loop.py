"""Trains a CNN in a loop of its own under MirroredStrategy, with a checkpoint.

python tf_mirrored_loop.py
"""

import observe
import tensorflow as tf
from samples import fashion

if observe.cpu:
    tf.config.set_visible_devices([], "GPU")
tf.keras.utils.set_random_seed(0)
layers, BATCH = tf.keras.layers, 8
strategy = tf.distribute.MirroredStrategy()
batches = tf.data.Dataset.from_tensor_slices(fashion.load(32)).shuffle(32).batch(BATCH)
batches = strategy.experimental_distribute_dataset(batches)


def create_model():
    decay = tf.keras.regularizers.L2(1e-4)
    convolution = layers.Conv2D(4, 3, activation="relu", kernel_regularizer=decay)
    stack = [convolution, layers.MaxPooling2D(), layers.Flatten(), layers.Dense(10)]
    return tf.keras.Sequential([tf.keras.Input((28, 28, 1)), *stack])


with strategy.scope():
    model, optimizer = create_model(), tf.keras.optimizers.Adam()
    entropy = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="none")
    accuracy = tf.keras.metrics.SparseCategoricalAccuracy()


def replica_step(images, labels):
    with tf.GradientTape() as tape:
        logits = model(images, training=True)
        loss = tf.nn.compute_average_loss(entropy(labels, logits))
        loss += tf.nn.scale_regularization_loss(tf.add_n(model.losses))
    weights = model.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
    accuracy.update_state(labels, logits)
    return loss


@tf.function
def train_step(batch):
    return strategy.reduce(tf.distribute.ReduceOp.SUM, strategy.run(replica_step, batch), None)


losses = []
for batch in batches:
    losses.append(float(train_step(batch)))
    observe.step()
observe.result("losses", losses)
observe.result("accuracy", accuracy.result())

restored = create_model()
tf.train.Checkpoint(model=restored).restore(tf.train.Checkpoint(model=model).save("checkpoint"))
observe.result("restored bias", restored.get_weights()[-1], tolerance=1e-3)
