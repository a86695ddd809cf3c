"""Attention as each framework spells it becomes sweeps, which give the CPU's results."""

import re

import pytest

KERAS = """
import jax, keras, numpy as np
x = np.random.default_rng(0).standard_normal((2, 100, 16), "float32")
is_token = np.arange(100) >= np.array([[0], [70]])
def results(kind):
    keras.utils.set_random_seed(0)
    dtype = "mixed_float16" if kind == "ocl" else "float32"
    layer = keras.layers.MultiHeadAttention(2, 8, dtype=dtype)
    layer.build(x.shape, x.shape)
    def loss(weights, x, mask):
        y, _ = layer.stateless_call(weights, [], x, x, attention_mask=mask, use_causal_mask=True)
        return (y.astype("float32") ** 2).sum()
    inputs = jax.device_put((layer.get_weights(), x, is_token[:, None]), jax.devices(kind)[0])
    found = jax.tree.leaves(jax.jit(jax.grad(loss, (0, 1)))(*inputs))
    return np.concatenate([np.ravel(one) for one in found])
tolerance = 2 * np.finfo('float16').eps
"""
JAX = """
import jax, numpy as np
normal = np.random.default_rng(0).standard_normal
q, k, v = (normal((1, length, heads, 8), "f") for length, heads in [(70, 4), (90, 2), (90, 2)])
attend = lambda *inputs: jax.nn.dot_product_attention(*inputs, local_window_size=(9, 3))
gradients = jax.jit(jax.grad(lambda inputs: (attend(*inputs) ** 2).sum()))
def results(kind):
    found = gradients(jax.device_put((q, k, v), jax.devices(kind)[0]))
    return np.concatenate([np.ravel(one) for one in found])
tolerance = 1e-5
"""
SCAN = """
import jax, numpy as np
normal = np.random.default_rng(0).standard_normal
weights, x = normal((3, 3, 8), "f"), normal((1, 100, 2, 8), "f")
def layer(x, w):
    return x + jax.nn.dot_product_attention(x * w[0], x * w[1], x * w[2], is_causal=True), x.sum()
def loss(weights, x):
    y, sums = jax.lax.scan(WRAP(layer), x, weights, reverse=True)
    return (y ** 2).sum() + sums @ np.arange(3)
def results(kind):
    found = jax.jit(jax.grad(loss, (0, 1)))(*jax.device_put((weights, x), jax.devices(kind)[0]))
    return np.concatenate([np.ravel(one) for one in found])
tolerance = 1e-5
"""
# Dropout draws other numbers on each device, so the CPU is given the mask that ours drew.
TORCH = """
import torch
torch.manual_seed(0)
x, masks = torch.randn(3, 1, 2, 96, 8), []
def results(device):
    q, k, v = inputs = x.to(device, copy=True).requires_grad_()
    hidden = torch.full((96, 96), -torch.inf, device=device).triu(1)
    shares = (q @ k.mT + hidden).softmax(-1)
    if device == "ocl":
        shares, kept = torch.native_dropout(shares, 0.5, True)
        masks.append(kept)
    else:
        shares = shares * masks[0].cpu() * 2
    (shares @ v).square().sum().backward()
    del shares
    return inputs.grad.cpu().numpy()
tolerance = 1e-5
"""
TENSORFLOW = """
import anygpu, numpy as np, tensorflow as tf
x = np.random.default_rng(0).standard_normal((3, 1, 2, 96, 8), "f")
def gradients(q, k, v):
    is_seen = tf.linalg.band_part(tf.ones((96, 96)), -1, 0)
    with tf.GradientTape() as tape:
        tape.watch([q, k, v])
        shares = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) + (1 - is_seen) * -1e9)
        loss = tf.reduce_sum((shares @ v) ** 2)
    return tape.gradient(loss, [q, k, v])
def results(kind):
    with tf.device(f"/{kind.upper()}:0"):
        return np.stack(tf.function(gradients)(*map(tf.constant, x)))
tolerance = 1e-5
"""
ONNX = """
import anygpu.onnx, numpy as np, onnx.parser, onnx.reference
model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 23]>
    attend (float[1, 2, 80, 8] q, float[1, 2, 80, 8] k, float[1, 2, 80, 8] v)
    => (float[1, 2, 80, 8] y) { y = Attention <is_causal = 1> (q, k, v) }''')
inputs = dict(zip("qkv", np.random.default_rng(0).standard_normal((3, 1, 2, 80, 8), "f")))
def results(kind):
    if kind == "cpu":
        return onnx.reference.ReferenceEvaluator(model).run(None, inputs)[0]
    return anygpu.onnx.InferenceSession(model.SerializeToString()).run(None, inputs)[0]
tolerance = 1e-5
"""
COMPARE = """
import anygpu, numpy as np
ours, expected = results("ocl"), results("cpu")
assert np.linalg.norm(ours - expected) < tolerance * np.linalg.norm(expected)
assert anygpu.stats()["kernels_launched"] > 0 and anygpu.stats()["host_fallbacks"] == 0
"""


PROGRAMS = {
    "keras": (KERAS, 3),
    "jax": (JAX, 3),
    "scan": (SCAN.replace("WRAP", ""), 9),
    "checkpointed_scan": (SCAN.replace("WRAP", "jax.checkpoint"), 4),
    "torch": (TORCH, 3),
    "tensorflow": (TENSORFLOW, 3),
    "onnx": (ONNX, 1),
}


@pytest.mark.parametrize(("program", "sweeps"), PROGRAMS.values(), ids=PROGRAMS)
def test_attention_is_fused(program, sweeps, python):
    settings = {"ANYGPU_DEV_PROFILE": "rx580", "ANYGPU_DEV_ATTENTION": "on", "ANYGPU_DEBUG": "plan"}
    said = python("-c", program + COMPARE, KERAS_BACKEND="jax", **settings).stderr
    # Neither scores nor masks, but for the one that a loop is given.
    stored = set(re.findall(r"arena\S*:(\w+\[[\d,]*(?:100,100|,16,100)\])", said))
    assert stored <= ({"pred[100,100]"} if "repeat" in said else set())
    assert len(re.findall(r"\n *flash_attention", said)) == sweeps
