"""Trains a convolutional GAN, with two gradient tapes in one step.

python tf_dcgan.py
"""

import observe
import tensorflow as tf
from samples import fashion

if observe.cpu:
    tf.config.set_visible_devices([], "GPU")
tf.keras.utils.set_random_seed(0)
layers, BATCH, NOISE = tf.keras.layers, 4, 8
generator = tf.keras.Sequential(
    [
        tf.keras.Input((NOISE,)),
        layers.Dense(14 * 14 * 4, use_bias=False),
        layers.BatchNormalization(),
        layers.LeakyReLU(),
        layers.Reshape((14, 14, 4)),
        layers.Conv2DTranspose(1, 5, 2, "same", use_bias=False, activation="tanh"),
    ]
)
discriminator = tf.keras.Sequential(
    [
        tf.keras.Input((28, 28, 1)),
        layers.Conv2D(4, 5, 2, "same"),
        layers.LeakyReLU(),
        layers.Dropout(0.3),
        layers.Flatten(),
        layers.Dense(1),
    ]
)
entropy = tf.keras.losses.BinaryCrossentropy(from_logits=True)
optimizers = [tf.keras.optimizers.Adam(1e-4) for _ in range(2)]


@tf.function
def train_step(images):
    with tf.GradientTape() as forging, tf.GradientTape() as judging:
        forged = generator(tf.random.normal([BATCH, NOISE]), training=True)
        real, fake = (discriminator(x, training=True) for x in (images, forged))
        losses = [
            entropy(tf.ones_like(fake), fake),
            entropy(tf.ones_like(real), real) + entropy(tf.zeros_like(fake), fake),
        ]
    parts = zip((generator, discriminator), (forging, judging), losses, optimizers, strict=True)
    for model, tape, loss, optimizer in parts:
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
    return losses


losses = []
for images in tf.data.Dataset.from_tensor_slices(fashion.load(16)[0] * 2 - 1).batch(BATCH):
    losses.append([float(loss) for loss in train_step(images)])
    observe.step()
observe.result("losses", losses)
observe.result("image", generator(tf.random.normal([1, NOISE]), training=False), tolerance=1e-3)
