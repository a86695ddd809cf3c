"""Forecasts a time series with Keras 2: windows, a causal convolution, and masked recurrent layers.

pip install -r requirements/tf_keras.txt
python tf_forecast.py
"""

import numpy as np
import observe
import tensorflow as tf
import tf_keras as keras

if observe.cpu:
    tf.config.set_visible_devices([], "GPU")
keras.utils.set_random_seed(0)
layers, WIDTH = keras.layers, 6
hours = np.arange(16 + WIDTH, dtype="float32")
series = np.stack([np.sin(hours / 2), np.cos(hours / 3)], 1)
series[::5] = 0  # Readings that are missing.
windows = keras.utils.timeseries_dataset_from_array(series, None, WIDTH + 1, batch_size=8)
windows = windows.map(lambda window: (window[:, :-1], window[:, -1, :1]))

past = keras.Input((WIDTH, 2))
states = layers.Bidirectional(layers.GRU(4, return_sequences=True))(layers.Masking()(past))
trend = layers.GlobalAveragePooling1D()(layers.Conv1D(4, 3, padding="causal")(past))
model = keras.Model(past, layers.Dense(1)(layers.concatenate([layers.LSTM(4)(states), trend])))
model.compile(keras.optimizers.Adam(0.01), "mse", metrics=[keras.metrics.MeanAbsoluteError()])
callbacks = [
    keras.callbacks.EarlyStopping("loss", patience=2),
    keras.callbacks.LambdaCallback(on_epoch_end=observe.step),
]
history = model.fit(windows, epochs=3, verbose=0, callbacks=callbacks).history
observe.result("losses", history["loss"])
observe.result("errors", history["mean_absolute_error"])
