"""The example programs, run as users run them."""

import json

import numpy as np

PREDICT = """
import sys, keras, numpy as np
images = np.random.default_rng(0).random((64, 28, 28, 1), dtype="float32")
np.save(sys.argv[1], keras.models.load_model("model.h5").predict(images, verbose=0))
"""
COUNTING = """
import json, runpy, sys, anygpu
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
print(json.dumps(anygpu.stats()))
"""


def run_counting(command, tmp_path, *program, **variables):
    (tmp_path / "counting.py").write_text(COUNTING)
    lines = command("run", "counting.py", *program, **variables).stdout.splitlines()
    counts = json.loads(lines[-1])
    assert counts["kernels_launched"] > 0
    return lines, counts


def test_the_cnn_learns_and_its_file_works_in_stock_keras(command, python, root, tmp_path):
    lines, _ = run_counting(command, tmp_path, root / "examples/mnist_cnn.py")
    (accuracy,) = (float(line.split()[-1]) for line in lines if line.startswith("test accuracy"))
    assert accuracy >= 0.87
    assert "anygpu: using" in python("-c", PREDICT, "ours", KERAS_BACKEND="jax").stderr
    stock = python("-c", PREDICT, "stock", KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
    assert "anygpu" not in stock.stderr
    ours, theirs = np.load(tmp_path / "ours.npy"), np.load(tmp_path / "stock.npy")
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_it_runs_with_tensorflows_imports_and_a_second_start_makes_nothing(command, root, tmp_path):
    source = (root / "examples/mnist_cnn.py").read_text()
    source = source.replace("import keras\n", "from tensorflow import keras\n")
    source = source.replace("from keras import", "from tensorflow.keras import")
    assert source.count("from tensorflow") == 2
    (tmp_path / "old_style.py").write_text(source)
    program = ["old_style.py", "--epochs", "1", "--examples", "64"]
    cache = tmp_path / "new cache"
    _, first = run_counting(command, tmp_path, *program, ANYGPU_CACHE_DIR=cache)
    _, second = run_counting(command, tmp_path, *program, ANYGPU_CACHE_DIR=cache)
    assert first["kernels_built"] > 0
    assert (second["kernels_built"], second["kernels_loaded"]) == (0, first["kernels_built"])
    assert second["programs_compiled"] == 0
    assert second["programs_loaded"] == first["programs_compiled"] + first["programs_loaded"] > 0


def test_the_cuda_kernel_agrees_with_numpy(command, root, tmp_path):
    lines, _ = run_counting(command, tmp_path, root / "examples/cuda_kernel.py")
    assert float(lines[0].split()[-1]) < 1e-5
