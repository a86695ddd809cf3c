import anygpu.onnx
import numpy as np
import onnx
import onnx.parser
import pytest

MODEL = """<ir_version: 10, opset_import: ["": 20]>
g (float[n,200] x, bool again) => (float[n,200] y) {
  first = MatMul (x, w)
  y = Loop <body = b (int64 i, bool on, float[n,200] v) => (bool still, float[n,200] next) {
    still = Identity (on)
    next = MatMul (v, w)
  }> (two, again, first)
}"""


def test_a_weight_is_read_from_its_file_and_back_from_the_device(tmp_path, on_device):
    """A loop takes it as a constant, which the second shape needs after the host has let go."""
    weight = np.random.randint(-1, 2, (200, 200)).astype("f")
    model, path = onnx.parser.parse_model(MODEL), tmp_path / "modèle.onnx"
    for name, value in {"w": weight, "two": np.array(2)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    onnx.save(model, path)
    session = anygpu.onnx.InferenceSession(path)
    for rows in (2, 3):
        x = np.eye(rows, 200, dtype="f")
        with on_device():
            (y,) = session.run(None, {"x": x, "again": np.array(True)})
        np.testing.assert_array_equal(y, x @ weight @ weight @ weight)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(Exception, match="cannot load"):
        anygpu.onnx.InferenceSession(path)
