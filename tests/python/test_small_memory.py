import pytest

FIT = """
import anygpu, jax, keras, numpy as np, pytest
layers = keras.layers
# The state of a loop cannot be sliced.
flips = layers.Lambda(lambda x: jax.lax.fori_loop(0, 2, lambda _, x: x[::-1], x), lambda s: s)
stack = [layers.Conv2D(16, 3), flips, layers.GlobalAveragePooling2D()]
model = keras.Sequential([keras.Input((64, 64, 1)), *stack, layers.Dense(1)])
model.compile("adam", "mse")
x, y = np.ones((256, 64, 64, 1), "f"), np.ones((256, 1), "f")
before = model.get_weights()
# The last one fails at its second step.
batches = ((x[:n], y[:n]) for n in (2, 256))
runs = [model.fit, model.evaluate, lambda x, y, n: model.predict(x, n)]
for run in [*runs, lambda *_: model.evaluate(batches)]:
    with pytest.raises(Exception, match=r"RESOURCE_EXHAUSTED.*needs \\d+ MiB.*of 32 MiB are free"):
        run(x, y, 256)
    for old, new in zip(before, model.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)
losses = model.fit(x[:32], y[:32], 8, 2, verbose=0).history["loss"]
assert losses[1] < losses[0] and anygpu.stats()["peak_bytes"] <= 2**25
"""
CONVOLUTION = """
import jax, numpy as np
layout = ("NHWC", "HWIO", "NHWC")
convolve = lambda x, w: jax.lax.conv_general_dilated(x, w, (1, 1), "VALID", None, None, layout)
y = convolve(np.ones((4, 50, 50, 128), "f"), np.ones((3, 3, 128, 128), "f"))
np.testing.assert_allclose(y, 9 * 128, 1e-5)
"""

# Each has 4 x 2048 x 2048 scores, which take 64 MiB.
KERAS_ATTENTION = """
import jax, keras, numpy as np
x = np.random.default_rng(0).standard_normal((1, 2048, 32), "float32")
layer = keras.layers.MultiHeadAttention(4, 8)
layer.build(x.shape, x.shape)
def loss(weights, x):
    return (layer.stateless_call(weights, [], x, x, use_causal_mask=True)[0] ** 2).sum()
def gradients(kind):
    inputs = jax.device_put((layer.get_weights(), x), jax.devices(kind)[0])
    found = jax.tree.leaves(jax.jit(jax.grad(loss, (0, 1)))(*inputs))
    return np.concatenate([np.ravel(one) for one in found])
ours, expected = gradients("ocl"), gradients("cpu")
"""
TORCH_ATTENTION = """
import torch
torch.manual_seed(0)
x = torch.randn(3, 1, 4, 2048, 8)
def gradients(device):
    inputs = x.to(device, copy=True).requires_grad_()
    y = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
    y.square().sum().backward()
    return inputs.grad.cpu().numpy()
ours, expected = gradients("ocl"), gradients("cpu")
"""
# The logits take 32 MiB.
LOGITS = """
import anygpu, torch
torch.manual_seed(0)
given, labels = [torch.randn(1024, 8), torch.randn(8192, 8)], torch.randint(8192, (1024,))
def gradients(device):
    hidden, table = (one.to(device, copy=True).requires_grad_() for one in given)
    torch.nn.functional.cross_entropy(hidden @ table.T, labels.to(device)).backward()
    return [hidden.grad.cpu(), table.grad.cpu()]
torch.testing.assert_close(gradients("ocl"), gradients("cpu"), rtol=1e-4, atol=1e-7)
assert anygpu.stats()["flops"] >= 3 * 2**27 and anygpu.stats()["host_fallbacks"] == 0

layers = torch.nn.Sequential(*(torch.nn.Linear(512, 512, bias=False) for _ in range(12)))
expected = layers[-1].weight.half()
torch.ocl.reset_peak_memory_stats()
assert torch.equal(layers.to("ocl").half()[-1].weight.cpu(), expected)
assert torch.ocl.max_memory_allocated() < 13 * 2**20, "the weights were held in both types"
"""


def test_logits_that_do_not_fit_and_weights_that_change_their_type(python):
    assert "short of memory" in python("-c", LOGITS, ANYGPU_MEMORY_LIMIT="30M").stderr


@pytest.mark.parametrize("program", [KERAS_ATTENTION, TORCH_ATTENTION], ids=["keras", "torch"])
def test_attention_trains_where_its_scores_do_not_fit(program, python):
    program += """
import anygpu, numpy as np
assert np.linalg.norm(ours - expected) < 1e-5 * np.linalg.norm(expected)
assert anygpu.stats()["flops"] > 2**29 and anygpu.stats()["host_fallbacks"] == 0
"""
    python("-c", program, KERAS_BACKEND="jax", ANYGPU_MEMORY_LIMIT="48M")


def test_after_running_out_the_weights_are_intact_and_a_smaller_batch_works(python):
    python("-c", FIT, KERAS_BACKEND="jax", ANYGPU_MEMORY_LIMIT="32M")


def test_leaner_algorithms_come_before_giving_up(python):
    def says(limit):
        return python(
            "-c", CONVOLUTION, ANYGPU_MEMORY_LIMIT=limit, ANYGPU_DEV_PROFILE="rx580"
        ).stderr

    assert "short of memory" not in says("1GiB")
    assert "short of memory" in says(" 16 mb")


@pytest.mark.parametrize("limit", ["lots", "900", "-1G"])
def test_a_limit_that_makes_no_sense_is_named(limit, python):
    said = python("-c", CONVOLUTION, ANYGPU_MEMORY_LIMIT=limit, status=1).stderr
    assert f"ANYGPU_MEMORY_LIMIT is a size of 1M or more, as in 900M or 2GiB; not '{limit}'" in said


@pytest.mark.parametrize(
    ("card", "mebibytes", "name", "work"),
    [
        ("kaveri", 1024, "MobileNet", "model.train_on_batch(x, np.arange(8))"),
        ("rx550", 2048, "VGG19", "model.predict_on_batch(x).sum() / 8"),
    ],
)
def test_real_networks_fit_small_cards(card, mebibytes, name, work, python):
    """Their largest allocations are 256 and 512 MiB."""
    program = f"""
import anygpu, jax, keras, numpy as np
model = keras.applications.{name}(weights=None)
model.compile("adam", "sparse_categorical_crossentropy")
x = np.random.default_rng(0).standard_normal((8, 224, 224, 3), "float32")
print({work}, jax.devices()[0].memory_stats()["bytes_limit"], anygpu.stats()["peak_bytes"])
"""
    said = python("-c", program, KERAS_BACKEND="jax", ANYGPU_DEV_PROFILE=card).stdout
    print(said)
    result, limit, peak = map(float, said.split())
    # A loss near that of chance, or probabilities that sum to 1.
    assert result == (pytest.approx(7, 0.2) if name == "MobileNet" else pytest.approx(1, 1e-5))
    assert 2**28 < peak <= limit == mebibytes * 2**20
