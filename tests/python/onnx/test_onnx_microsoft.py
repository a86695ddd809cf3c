"""The ops of ONNX Runtime's own domain, against its CPU."""

import anygpu.onnx
import numpy as np
import onnx
import onnxruntime
import pytest
from scipy.special import erf

RANDOM = np.random.default_rng(0)


def f(*shape):
    return RANDOM.standard_normal(shape, "f")


def u(*shape):
    return RANDOM.integers(0, 128, shape, np.uint8)


def i32(*numbers):
    return np.int32(numbers)


SCALE, ZERO = np.float32(0.05), np.uint8(60)
OUT = (np.float32(0.0731), np.uint8(100))
X, TABLES = f(2, 5, 16), [f(12, 8), f(12, 8)]
MASK = i32([1, 1, 1, 0, 0], [0, 1, 1, 1, 1])
GROUPED = {"num_heads": 4, "kv_num_heads": 2}


def q(*shape):
    return [u(*shape), SCALE, ZERO]


def step(length, cache, last, total, *more):
    fresh = [f(len(last), length, width) for width in (64, 32, 32)]
    past = [f(len(last), 2, cache, 16) if cache else None for _ in "kv"]
    return [*fresh, *past, i32(*last), np.int32(total), *more]


# The op, its inputs, its outputs as a word with "-" for one that is left out, and its attributes.
CASES = [
    ("Gelu", [X], "f", {}),
    ("BiasGelu", [X, f(16)], "f", {}),
    ("FastGelu", [X, f(16)], "f", {}),
    ("QuickGelu", [X], "f", {}),
    ("SkipLayerNormalization", [X, f(5, 16), f(16), f(16), f(16)], "f--f", {}),
    ("SkipSimplifiedLayerNormalization", [X, f(2, 5, 16), f(16)], "f--f", {"epsilon": 0.1}),
    (".SimplifiedLayerNormalization", [X, f(16)], "f", {}),
    (".LayerNormalization", [X, f(16), f(16)], "f", {}),
    ("EmbedLayerNormalization",
     [MASK + 2, MASK, f(9, 16), f(7, 16), f(2, 16), f(16), f(16), MASK], "fif", {}),
    ("FusedConv", [f(1, 2, 5, 5), f(3, 2, 3, 3), f(3), f(1, 3, 3, 3)], "f",
     {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]}),
    ("FusedConv", [f(1, 2, 5, 5), f(3, 2, 3, 3)], "f",
     {"activation": "Clip", "activation_params": [0.0, 2.0], "strides": [2, 1]}),
    ("FusedGemm", [f(3, 4), f(5, 4), f(5)], "f",
     {"activation": "LeakyRelu", "activation_alpha": 0.3, "alpha": 2.0, "transB": 1}),
    ("FusedMatMul", [f(3, 2, 4), f(2, 5, 4)], "f", {"alpha": 0.5, "transB": 1, "transBatchA": 1}),
    ("Attention", [X, f(16, 48) / 4, f(48), MASK], "f", {"num_heads": 2}),
    ("Attention", [X, f(16, 24) / 4, f(24), i32(5, 3, 1, 0), None, f(1, 2, 5, 5)], "f",
     {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 16], "scale": 0.3}),
    ("Attention", [X, f(16, 48) / 4, f(48), i32(8, 6), f(2, 2, 2, 3, 8)], "ff",
     {"num_heads": 2, "unidirectional": 1}),
    ("QAttention", [u(2, 5, 16), u(16, 48), f(48), SCALE, SCALE / 8, i32(5, 2), ZERO, ZERO], "f",
     {"num_heads": 2}),
    ("MultiHeadAttention", [X, f(2, 5, 16), f(2, 5, 8), f(40), MASK], "f", {"num_heads": 2}),
    ("MultiHeadAttention", [X, f(2, 2, 7, 8), f(2, 2, 7, 8), f(48)], "f", {"num_heads": 2}),
    ("MultiHeadAttention", [X, X, X, None, None, f(2, 1, 5, 8), f(2, 2, 3, 8), f(2, 2, 3, 8)],
     "fff", {"num_heads": 2, "unidirectional": 1}),
    ("RotaryEmbedding", [f(2, 5, 32), np.int64([3]), *TABLES], "f", {"interleaved": 1}),
    ("RotaryEmbedding", [f(2, 2, 5, 24), np.int64(MASK), *TABLES], "f",
     {"rotary_embedding_dim": 16, "num_heads": 2}),
    ("GroupQueryAttention", step(5, 0, [4, 4], 5, *TABLES), "fff", GROUPED | {"do_rotary": 1}),
    ("GroupQueryAttention", step(1, 6, [6, 3], 7, *TABLES), "fff",
     GROUPED | {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0}),
    ("GroupQueryAttention", step(3, 4, [6], 7), "fff", GROUPED | {"local_window_size": 2}),
    ("GroupQueryAttention", step(1, 9, [4], 5, None, None, None, f(1, 4, 1, 5), f(4)),
     "f..", GROUPED),
    ("GroupQueryAttention", [f(1, 4, 128), None, None, None, None, i32(3), np.int32(4)], "fff",
     GROUPED | {"smooth_softmax": 1}),
    ("QLinearAdd", [*q(3, 4), *q(4), *OUT], "u", {}),
    ("QLinearMul", [*q(3, 4), *q(3, 1), *OUT], "u", {}),
    ("QLinearSigmoid", [*q(3, 4), *OUT], "u", {}),
    ("QLinearLeakyRelu", [*q(3, 4), *OUT], "u", {"alpha": 0.2}),
    ("QLinearSoftmax", [*q(2, 3, 4), np.float32(1 / 256), np.uint8(0)], "u",
     {"opset": 11, "axis": 1}),
    ("QLinearWhere", [f(3, 4) > 0, *q(3, 4), *q(4), *OUT], "u", {}),
    ("QLinearConcat", [*OUT, *q(3, 4), *q(2, 4)], "u", {"axis": 0}),
    ("QLinearGlobalAveragePool", [*q(2, 3, 4, 5), *OUT], "u", {"channels_last": 1}),
    ("QLinearAveragePool", [*q(2, 3, 4, 5), *OUT], "u",
     {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}),
    ("QGemm", [*q(3, 4), u(5, 4), abs(f(5)) / 50, u(5), i32(1, 99, -999, 0, 5)], "f",
     {"transB": 1}),
    ("QGemm", [*q(3, 4), *q(4, 5), None, *OUT], "u", {"alpha": 0.5}),
]  # fmt: skip


def one_node(op, inputs, outputs, attributes):
    """A "." is an output that the node makes and the model does not give."""
    feed = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    node = onnx.helper.make_node(
        op.lstrip("."),
        ["" if x is None else f"x{i}" for i, x in enumerate(inputs)],
        ["" if kind == "-" else f"y{i}" for i, kind in enumerate(outputs)],
        domain="" if op[0] == "." else "com.microsoft",
        **attributes,
    )
    port, codes = onnx.helper.make_tensor_value_info, {"f": 1, "u": 2, "i": 6}
    graph = onnx.helper.make_graph(
        [node],
        "g",
        [port(n, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feed.items()],
        [port(f"y{i}", codes[kind], None) for i, kind in enumerate(outputs) if kind in codes],
    )
    opsets = [onnx.helper.make_opsetid(*pair) for pair in (("", 14), ("com.microsoft", 1))]
    model = onnx.helper.make_model(graph, ir_version=9, opset_imports=opsets)
    return model.SerializeToString(), feed


def ours(*case):
    model, feed = one_node(*case)
    before = anygpu.stats()["kernels_launched"]
    results = anygpu.onnx.InferenceSession(model).run(None, feed)
    assert anygpu.stats()["kernels_launched"] > before
    return results


def theirs(*case):
    model, feed = one_node(*case)
    return onnxruntime.InferenceSession(model).run(None, feed)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_an_op_agrees_with_onnx_runtime(case):
    for actual, expected in zip(ours(*case), theirs(*case), strict=True):
        # A value that lies between two codes may be rounded either way.
        limit = 1 if expected.dtype == np.uint8 else 2e-5
        np.testing.assert_allclose(actual.astype("f"), expected, atol=limit, rtol=1e-5)
        assert actual.shape == expected.shape and actual.dtype == expected.dtype


def test_a_quantised_lstm_differs_only_by_the_rounding_of_its_inputs():
    weights = [u(2, 6, 16), u(2, 4, 16), f(2, 32), None, None, None, None]
    scales = [abs(f(2, 16)) / 200, np.full((2, 16), 64, "u1"), np.float32([0.004, 0.005]), u(2)]
    case = "DynamicQuantizeLSTM", [f(5, 3, 6), *weights, *scales], "fff"
    settings = {"hidden_size": 4, "direction": "bidirectional"}
    for actual, expected in zip(ours(*case, settings), theirs(*case, settings), strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.02)


def test_ops_that_the_cpu_lacks_agree_with_their_formulas():
    x, skip, bias, scale = f(2, 3, 3, 8), f(2, 8), f(8), f(8)
    y, total = ours(
        "SkipGroupNorm", [x, scale, bias, skip, bias], "ff", {"groups": 2, "activation": 1}
    )
    np.testing.assert_allclose(total, x + skip[:, None, None] + bias, atol=1e-6)
    groups = total.reshape(2, 9, 2, 4)
    unit = groups - groups.mean((1, 3), keepdims=True)
    unit = (unit / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(x.shape)
    plain = unit * scale + bias
    np.testing.assert_allclose(y, plain / (1 + np.exp(-plain)), atol=1e-5)

    left, right = np.split(x[0] + bias, 2, -1)
    (gated,) = ours("BiasSplitGelu", [x[0], bias], "f", {})
    np.testing.assert_allclose(gated, left * right * (1 + erf(right / 2**0.5)) / 2, atol=1e-5)

    taps = f(5, 3, 3, 8)
    (convolved,) = ours("NhwcConv", [x, taps], "f", {})
    np.testing.assert_allclose(convolved[:, 0, 0], np.einsum("bhwc,fhwc->bf", x, taps), atol=1e-5)


def test_what_we_lack_of_an_op_is_refused_at_load():
    model, _ = one_node("Attention", [X, f(16, 48)], "f", {"num_heads": 2, "do_rotary": 1})
    with pytest.raises(NotImplementedError, match="Attention with do_rotary=1"):
        anygpu.onnx.InferenceSession(model)


def test_a_length_beyond_the_cache_is_an_error():
    with pytest.raises(ValueError, match="a length is out of range"):
        ours("GroupQueryAttention", step(1, 6, [7], 7), "fff", GROUPED)
