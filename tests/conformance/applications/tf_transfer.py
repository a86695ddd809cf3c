"""Transfer learning: augments images, trains a head on a frozen base, and then fine-tunes both.

python tf_transfer.py
"""

import observe
import tensorflow as tf
from samples import fashion

if observe.cpu:
    tf.config.set_visible_devices([], "GPU")
tf.keras.utils.set_random_seed(0)
layers = tf.keras.layers
images, labels = fashion.load(8)
batches = tf.data.Dataset.from_tensor_slices((images, labels < 5)).batch(4)
batches = batches.map(lambda x, y: (tf.image.resize(x, (12, 12)), y)).prefetch(tf.data.AUTOTUNE)

# One block of a MobileNet.
block = [layers.SeparableConv2D(4, 3, 2, "same"), layers.BatchNormalization(), layers.ReLU(6.0)]
base = tf.keras.Sequential(block)
augment = tf.keras.Sequential([layers.RandomFlip("horizontal"), layers.RandomRotation(0.2)])
inputs = tf.keras.Input((12, 12, 1))
features = base(layers.Rescaling(2, -1)(augment(inputs)), training=False)
pooled = layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(features))
model = tf.keras.Model(inputs, layers.Dense(1, activation="sigmoid")(pooled))

counting = tf.keras.callbacks.LambdaCallback(on_epoch_end=observe.step)
for stage, optimizer in (("head", "adam"), ("whole", "rmsprop")):
    base.trainable = stage == "whole"
    model.compile(optimizer, "binary_crossentropy", metrics=[tf.keras.metrics.BinaryAccuracy()])
    fitted = model.fit(batches, epochs=3, verbose=0, shuffle=False, callbacks=[counting])
    observe.result(f"losses of the {stage}", fitted.history["loss"])
model.save("model.keras")
observe.result("odds", tf.keras.models.load_model("model.keras").predict(batches, verbose=0))
