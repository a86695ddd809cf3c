"""Classifies sentences with TextVectorization, a masked embedding and a bidirectional LSTM.

python tf_text_rnn.py
"""

import numpy as np
import observe
import tensorflow as tf

if observe.cpu:
    tf.config.set_visible_devices([], "GPU")
tf.keras.utils.set_random_seed(0)
layers, random = tf.keras.layers, np.random.default_rng(0)
WORDS = [["dull", "Slow,", "the", "film", "was"], ["fine", "Great!", "the", "film", "was"]]
labels = np.arange(16) % 2
reviews = [" ".join(random.choice(WORDS[label], 5 - n % 4)) for n, label in enumerate(labels)]
batches = tf.data.Dataset.from_tensor_slices((reviews, labels)).batch(4).prefetch(tf.data.AUTOTUNE)

encoder = layers.TextVectorization(max_tokens=20)
encoder.adapt(batches.map(lambda text, label: text))
model = tf.keras.Sequential(
    [
        encoder,
        layers.Embedding(encoder.vocabulary_size(), 8, mask_zero=True),
        layers.Bidirectional(layers.LSTM(8)),
        layers.Dense(1),
    ]
)
model.compile("adam", tf.keras.losses.BinaryCrossentropy(from_logits=True), metrics=["accuracy"])
counting = tf.keras.callbacks.LambdaCallback(on_epoch_end=observe.step)
history = model.fit(batches, epochs=3, verbose=0, shuffle=False, callbacks=[counting]).history
observe.result("vocabulary", encoder.get_vocabulary())
observe.result("losses", history["loss"])
observe.result("logits", model.predict(tf.constant(reviews[:4]), verbose=0), tolerance=1e-3)
