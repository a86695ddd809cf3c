"""Weights that do not fit stream from the host."""

NOTICE = "stay in the host's memory"

TORCH = """
import anygpu, torch
torch.manual_seed(0)

def network(layers):
    pairs = [(torch.nn.Linear(512, 512), torch.nn.LayerNorm(512)) for _ in range(layers)]
    return torch.nn.Sequential(*sum(pairs, ())).requires_grad_(False)

def uploaded_by(function, *given):
    before = anygpu.stats()["bytes_uploaded"]
    return function(*given), (anygpu.stats()["bytes_uploaded"] - before) / 2**20

def gradient(model, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(model(x)[:, 0].sum(), x)[0].cpu()

small, large, x = network(4), network(24), torch.randn(3, 512)
expected, slope, first = [small(x), large(x)], gradient(large, x), small[0].weight.clone()
last = large[-2].weight.clone()
small.to("ocl"), large.to("ocl")
x = x.to("ocl")
for _ in range(2):
    found, sent = uploaded_by(lambda: large(x).cpu())
    torch.testing.assert_close(found, expected[1], rtol=1e-3, atol=1e-3)
    assert 8 <= sent <= 13, sent  # The idle network has made way.
torch.testing.assert_close(gradient(large, x), slope, rtol=1e-3, atol=1e-3)
assert torch.equal(small[0].weight.cpu(), first)
assert torch.equal(large[-2].weight.mul_(2).cpu(), 2 * last)

del large
for _ in range(2):
    found, sent = uploaded_by(lambda: small(x).cpu())
torch.testing.assert_close(found, expected[0], rtol=1e-3, atol=1e-3)
assert sent == 0, "with room again, the weights come back"

kept = []
try:
    while len(kept) < 100:
        kept.append(torch.ones(2**18).to("ocl"))
    raise AssertionError("the host's share has no limit")
except torch.OutOfMemoryError:
    assert kept[-1].cpu().sum() == 2**18
"""

ONNX = """
import anygpu.onnx, numpy as np, onnx, onnx.parser
rng = np.random.default_rng(0)
weights = [rng.standard_normal((512, 512), "float32") / 23 for _ in range(24)]
steps = " ".join(f"x{i + 1} = MatMul (x{i}, w{i})" for i in range(24))
graph = f"g (float[3,512] x0) => (float[3,512] x24) {{ {steps} }}"
model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {graph}')
for i, weight in enumerate(weights):
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
session = anygpu.onnx.InferenceSession(model.SerializeToString())
for _ in range(2):
    x = rng.standard_normal((3, 512), "float32")
    expected = np.linalg.multi_dot([x, *weights])
    np.testing.assert_allclose(session.run(None, {"x0": x})[0], expected, atol=1e-3)
"""

JAX = """
import anygpu, functools, jax, numpy as np
rng = np.random.default_rng(0)
weights = [rng.standard_normal((512, 512), "float32") / 23 for _ in range(24)]
x = rng.standard_normal((3, 512), "float32")
state = jax.device_put(weights)
# As Keras's steps do, it takes the weights over and gives them back.
step = jax.jit(lambda ws, x: (functools.reduce(jax.numpy.dot, ws, x), ws), donate_argnums=0)
for _ in range(2):
    before = anygpu.stats()["bytes_uploaded"]
    found, state = step(state, x)
    np.testing.assert_allclose(found, np.linalg.multi_dot([x, *weights]), atol=1e-3)
    assert 8 <= (anygpu.stats()["bytes_uploaded"] - before) / 2**20 <= 12
double = jax.jit(lambda w: 2 * w, donate_argnums=0)
for ours, theirs in zip(state, weights):
    np.testing.assert_array_equal(double(ours), 2 * theirs)
    assert ours.is_deleted()
"""


def test_a_torch_model_larger_than_the_device(python):
    assert python("-c", TORCH, ANYGPU_MEMORY_LIMIT="16M").stderr.count(NOTICE) == 1


def test_an_onnx_model_larger_than_the_device(python):
    assert python("-c", ONNX, ANYGPU_MEMORY_LIMIT="16M").stderr.count(NOTICE) == 1


def test_a_jax_model_larger_than_the_device(python):
    assert python("-c", JAX, ANYGPU_MEMORY_LIMIT="16M").stderr.count(NOTICE) == 1
