"""ONNX at the edges of its numbers: float16's range, infinities, and quotients that are whole."""

import numpy as np
import onnxruntime
import pytest
from anygpu.onnx import InferenceSession
from test_onnx import model_of, normal, session_of

NORMS = {
    "layer": """m = ReduceMean <axes = [-1]> (x)  d = Sub (x, m)  s = Pow (d, two)
        v = ReduceMean <axes = [-1]> (s)  e = Add (v, eps)  r = Sqrt (e)  y = Div (d, r)""",
    "rms": """s = Mul (x, x)  v = ReduceMean <axes = [-1]> (s)  e = Add (v, eps)  r = Sqrt (e)
        i = Reciprocal (r)  y = Mul (x, i)""",
    "moments": """s = Mul (x, x)  q = ReduceMean <axes = [-1]> (s)  m = ReduceMean <axes = [-1]> (x)
        mm = Mul (m, m)  v = Sub (q, mm)  r = Sqrt (v)  d = Sub (x, m)  y = Div (d, r)""",
    "moved": """s = Mul (x, x)  t = Transpose (s)  v = ReduceSumSquare <axes = [0]> (t)
        u = Transpose (v)  r = Sqrt (u)  y = Div (s, r)""",
    "residual": """p = MatMul (x, w)  h = Add (p, x)  s = Pow (h, two)
        v = ReduceMean <axes = [-1]> (s)  r = Sqrt (v)  n = Div (h, r)  y = MatMul (n, w)""",
    "softmax": "h = Div (x, ten)  e = Exp (h)  t = ReduceL1 <axes = [-1]> (e)  y = Div (e, t)",
}


@pytest.mark.parametrize("kind", NORMS)
def test_float16_norms_in_small_ops_do_not_overflow(kind, on_device):
    numbers = {"two": 2, "ten": 10, "eps": 1e-5, "w": normal(64, 64) / 64}
    weights = {name: np.array(value, "float16") for name, value in numbers.items()}
    text = f"g (float16[2,64] x) => (float16[2,64] y) {{ {NORMS[kind]} }}"
    model = model_of(text, opset=14, **weights).SerializeToString()
    x = normal(2, 64).astype("float16")
    x[1, 5] = 700
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"x": x})
    assert np.isfinite(expected).all() and expected[1].any()
    with on_device():
        (found,) = InferenceSession(model).run(None, {"x": x})
    np.testing.assert_allclose(found, expected, rtol=4e-3, atol=2e-3, strict=True)


SAME_PLACES = np.stack(np.meshgrid(*[np.linspace(-1, 1, 5, dtype="float32")] * 2), -1)[None]
ALIGNED = 'coordinate_transformation_mode = "align_corners"'
# Each reads the pixels [::step, ::step] of its result from one pixel of its input.
SAMPLERS = [
    (f'Resize <mode = "linear", {ALIGNED}> (x, , , sizes)', 3),
    (f'Resize <mode = "cubic", {ALIGNED}> (x, , , sizes)', 3),
    ("GridSample <align_corners = 1> (x, grid)", 1),
    ('GridSample <align_corners = 1, mode = "cubic"> (x, grid)', 1),
    ("DeformConv (x, one, offsets)", 1),
]


@pytest.mark.parametrize(("node", "step"), SAMPLERS)
def test_an_infinity_reaches_only_results_that_read_it(node, step, on_device):
    weights = {
        "sizes": np.int64([1, 1, 13, 13]),
        "grid": SAME_PLACES,
        "one": np.ones((1, 1, 1, 1), "float32"),
        "offsets": np.zeros((1, 2, 5, 5), "float32"),
    }
    session = session_of(f"g (float[1,1,5,5] x) => (float[1,1,?,?] y) {{ y = {node} }}", **weights)
    x = normal(1, 1, 5, 5)
    x[0, 0, 2, 2], x[0, 0, 0, 4] = np.inf, np.nan
    with on_device():
        (found,) = session.run(None, {"x": x})
    np.testing.assert_allclose(found[..., ::step, ::step], x, rtol=1e-6)


@pytest.mark.parametrize(("size", "new_size"), [(14, 46), (21, 27), (26, 22), (7, 55)])
@pytest.mark.parametrize("rounding", ["floor", "ceil"])
def test_nearest_resizing_rounds_exact_quotients(size, new_size, rounding):
    how = f'coordinate_transformation_mode = "asymmetric", nearest_mode = "{rounding}"'
    text = f"g (float[?] x) => (float[?] y) {{ y = Resize <{how}> (x, , , sizes) }}"
    session = session_of(text, sizes=np.int64([new_size]))
    up = new_size - 1 if rounding == "ceil" else 0
    expected = np.minimum((np.arange(new_size) * size + up) // new_size, size - 1)
    (found,) = session.run(None, {"x": np.arange(size, dtype="float32")})
    np.testing.assert_array_equal(found, expected)


def test_a_phase_that_is_spelled_with_a_quotient_is_never_nan():
    text = """g (float[1,8,1] x) => (float[1,2,3,1] y) <int64 four = {4}> {
        z = STFT (x, four, , four)
        re, im = Split <axis = 3, num_outputs = 2> (z)
        ratio = Div (im, re)
        y = Atan (ratio) }"""
    x = np.float32([1, 2, 2, 1, 1, -3, 0, 1]).reshape(1, 8, 1)  # The first's last bin is 0.
    (y,) = session_of(text).run(None, {"x": x})
    assert np.isfinite(y).all()
    np.testing.assert_allclose(y[0, 1, :, 0], [0, np.arctan(4), 0], atol=1e-6)
