"""Quantised weights stay packed, and ONNX Runtime's own ops for them agree with its CPU."""

import anygpu
import numpy as np
import onnx
import onnxruntime
import pytest
from anygpu.onnx import InferenceSession
from test_onnx import model_of, normal

N, K = 256, 320


def codes(dtype, *shape):
    """Any that the type holds."""
    return np.random.randint(-128, 128, shape).astype(dtype)


def compare(nodes, x, tolerance=1e-5, **weights):
    """Gives the bytes that the session holds on the device, over those of the file's weights."""
    kind = {"float32": "float", "int64": "int64", "uint8": "uint8"}[x.dtype.name]
    model = model_of(f"g ({kind}[?,?] x) => (float[?,?] y) {{ {nodes} }}", opset=21, **weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(
        None, {"x": x}
    )
    before = anygpu.stats()
    session = InferenceSession(model.SerializeToString())
    (found,) = session.run(None, {"x": x})
    assert anygpu.stats()["kernels_launched"] > before["kernels_launched"]
    np.testing.assert_allclose(
        found, expected, atol=tolerance * np.abs(expected).max(), strict=True
    )
    held = anygpu.stats()["bytes_in_use"] - before["bytes_in_use"]
    return held / sum(len(one.raw_data) for one in model.graph.initializer)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("kind", ["INT8", "INT4", "UINT4"])
def test_dequantised_weights_are_not_kept(kind, rows):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, kind))
    nodes = "w = DequantizeLinear <axis = 0, block_size = 32> (q, s, z)  y = MatMul (x, w)"
    weights = {"q": codes(dtype, K, N), "s": normal(K // 32, N), "z": codes(dtype, K // 32, N)}
    assert compare(nodes, normal(rows, K), **weights) < 1.2


@pytest.mark.parametrize(
    ("rows", "bits", "block", "zero"),
    [
        (1, 4, 32, None),
        (1, 4, 64, "uint8"),
        (9, 4, 128, "uint8"),
        (3, 4, 32, "float32"),
        (1, 8, 32, "uint8"),
        (4, 2, 32, None),
    ],
)
def test_products_with_codes(rows, bits, block, zero):
    blocks = -(-K // block)
    weights = {
        "q": codes("uint8", N, blocks, block * bits // 8),
        "s": normal(N, blocks),
        "b": normal(N),
    }
    if zero:
        weights["z"] = (
            codes(zero, N, -(-blocks * bits // 8)) if zero == "uint8" else normal(N, blocks)
        )
    settings = f"K = {K}, N = {N}, bits = {bits}, block_size = {block}"
    nodes = f"y = com.microsoft.MatMulNBits <{settings}> (x, q, s, {'z' if zero else ''}, , b)"
    assert compare(nodes, normal(rows, K), **weights) < 1.2


@pytest.mark.parametrize(("kind", "zero"), [("UINT8", "z"), ("UINT8", ""), ("INT4", "z")])
def test_gathering_codes(kind, zero):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, kind))
    per_byte = 2 if kind == "UINT8" else 1
    weights = {"q": codes(dtype, N, K // per_byte), "s": normal(N, 5)}
    weights |= {"z": codes(dtype, N, -(-5 // per_byte))} if zero else {}
    nodes = f"y = com.microsoft.GatherBlockQuantized <block_size = 64> (q, x, s{', z' * len(zero)})"
    assert compare(nodes, np.int64([[3, -1], [0, 77]]), **weights) < 1.2


@pytest.mark.parametrize("rows", [1, 9])
def test_integer_products_with_scales(rows):
    weights = {"q": codes("uint8", K, N), "s": normal(N), "z": codes("uint8", N), "b": normal(N)}
    nodes = "y = com.microsoft.DynamicQuantizeMatMul (x, q, s, z, b)"
    assert compare(nodes, normal(rows, K), **weights) < 1.2
    nodes = "y = com.microsoft.MatMulIntegerToFloat (x, q, t, s, u, z, b)"
    weights |= {"t": np.float32([0.5]), "u": np.uint8([3])}
    assert compare(nodes, codes("uint8", rows, K), **weights) < 1.2
