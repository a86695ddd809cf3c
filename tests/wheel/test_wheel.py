"""An installed wheel, on any system. Each program is a process of its own, which must end well."""

import json
import os
import subprocess
import sys

import pytest


@pytest.fixture
def python(tmp_path):
    folder = tmp_path / "Zoë's файлы 王"
    folder.mkdir()

    def run(*arguments):
        settings = {"APPDATA": str(folder), "XDG_CONFIG_HOME": str(folder), "KERAS_BACKEND": "jax"}
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=900,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run.folder = folder
    return run


ON_DEVICE = """
import anygpu
assert anygpu.stats()["kernels_launched"] > 0 == anygpu.stats()["host_fallbacks"]
"""


def test_the_doctor_and_its_report(python):
    said = python("-m", "anygpu", "doctor", "--report", "отчёт.json")
    assert "map: passed" in said and "FAILED" not in said
    text = (python.folder / "отчёт.json").read_text()
    assert all(op["agrees"] for op in json.loads(text)["survey"]["ops"])
    assert "Zo" not in text


def test_the_librarys_errors_reach_python(python):
    program = """
import anygpu, pytest
from anygpu import _core
with pytest.raises(RuntimeError, match="no such card"):
    _core.choose_device("no such card")
with pytest.raises(ValueError, match="нет.onnx"):
    anygpu.onnx.InferenceSession("нет.onnx")
"""
    python("-c", program)


def test_settings_and_tuning_results_are_saved(python):
    python("-m", "anygpu", "setup", "--device", "cpu")
    assert 'device = "' in (python.folder / "anygpu/settings.ini").read_text()
    python("-m", "anygpu", "tune", "--export", "настройка.txt")
    assert "imported" in python("-m", "anygpu", "tune", "--import", "настройка.txt")


MODEL = """
import anygpu, numpy as np, onnx, onnx.parser, onnxruntime
model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 17]>
g (float[N, 3, 16, 16] x) => (float[N, 10] y) {
  a = Conv(x, w)  b = Relu(a)  c = GlobalAveragePool(b)  d = Flatten(c)  y = Softmax(d) }''')
draw = lambda *shape: np.random.default_rng(0).standard_normal(shape, "float32")
model.graph.initializer.append(onnx.numpy_helper.from_array(draw(10, 3, 3, 3), "w"))
feed = {"x": draw(2, 3, 16, 16)}
exact = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]
onnx.save(model, "модель.onnx", save_as_external_data=True, location="weights")
"""


@pytest.mark.parametrize(
    "opening",
    [
        'session = anygpu.onnx.InferenceSession("модель.onnx")',
        'anygpu.onnx.register(); ours = ["AnyGPUExecutionProvider"]\n'
        'session = onnxruntime.InferenceSession("модель.onnx", providers=ours)',
    ],
    ids=["session", "provider"],
)
def test_an_onnx_model_agrees_with_the_cpu(opening, python):
    check = "\nnp.testing.assert_allclose(session.run(None, feed)[0], exact, rtol=1e-4)"
    python("-c", MODEL + opening + check + ON_DEVICE)


def test_keras_trains_as_on_the_cpu(python):
    program = """
import jax, keras, numpy as np
from keras import layers
x = np.random.default_rng(0).standard_normal((32, 8, 8, 1), "float32")
def losses(device):
    with jax.default_device(device):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input(x.shape[1:]), layers.Conv2D(4, 3, activation="gelu"),
            layers.MaxPool2D(), layers.Reshape((9, 4)), layers.LSTM(8), layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.1), "mse")
        found = model.fit(x, x[:, 0, 0] + 1, 16, 4, verbose=0, shuffle=False).history["loss"]
        assert model.weights[0].value.devices() == {device}
        return found
ours = losses(jax.devices("ocl")[0])
np.testing.assert_allclose(ours, losses(jax.devices("cpu")[0]), rtol=1e-4)
assert ours[-1] < ours[0]
"""
    python("-c", program + ON_DEVICE)


def test_torch_trains_as_on_the_cpu(python):
    program = """
import torch
from torch import nn
def losses(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(),
        nn.Linear(144, 3)).to(device)
    x, y = torch.randn(16, 1, 8, 8).pin_memory(), torch.randint(3, (16,))
    assert x.is_pinned() and not y.is_pinned()
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    for _ in range(4):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
        loss.backward()
        optimizer.step()
        yield loss.item()
start, end = (torch.Event("ocl", enable_timing=True) for _ in range(2))
start.record()
ours = list(losses("ocl"))
end.record()
torch.testing.assert_close(ours, list(losses("cpu")), rtol=1e-4, atol=0)
assert ours[-1] < ours[0] and start.elapsed_time(end) > 0
assert torch.accelerator.current_stream().device == torch.device("ocl", 0)
"""
    python("-c", program + ON_DEVICE)
