"""What TensorFlow needs a process of its own for."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

DEVICES = (
    "import tensorflow as tf; print([d.device_type for d in tf.config.list_physical_devices()])"
)


def test_the_cases_pass_with_keras_on_tensorflow(python):
    cases = Path(__file__).with_name("tensorflow_cases.py")
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", cases, TESTS_KERAS_BACKEND="tensorflow")


def test_programs_end_as_they_do_without_anygpu(python, tmp_path):
    def outcomes(**settings):
        programs = Path(__file__).with_name("tensorflow_programs.py")
        said = python(programs, "outcomes", KERAS_BACKEND="tensorflow", **settings).stderr
        return pickle.loads((tmp_path / "outcomes").read_bytes()), said

    (ours, said), (theirs, _) = outcomes(), outcomes(ANYGPU_DEVICE="none")
    for name, values in theirs.items():
        for number, (one, other) in enumerate(zip(ours[name], values, strict=True)):
            where = f"value {number} of {name}"
            if other.dtype.kind == "f":
                np.testing.assert_allclose(one, other, 1e-4, 1e-5, err_msg=where, strict=True)
            else:
                np.testing.assert_array_equal(one, other, where, strict=True)
    for name in ("RandomShuffle", "ResourceSparseApplyAdagrad", "MatMul"):
        assert said.count(f"anygpu: {name} ran on the CPU") == 1
    assert said.count("anygpu: using ") == said.count("a Session keeps its variables") == 1


def test_a_sample_of_ops_ends_as_on_the_cpu(python):
    said = python(Path(__file__).with_name("tensorflow_ops.py"), "--sample", "80").stdout
    assert said == "0 of 80 cases disagree\n"


@pytest.mark.parametrize(
    "hiding",
    [
        'tf.config.set_visible_devices([], "GPU")',
        'tf.ones(1); tf.config.set_visible_devices([], "GPU")',
        'os.environ["CUDA_VISIBLE_DEVICES"] = "-1"',
    ],
)
def test_what_hides_a_gpu_hides_our_device(hiding, python):
    script = f"""
import os, anygpu, tensorflow as tf
{hiding}
before = anygpu.stats()["programs_run"]
weight = tf.Variable(2.0)
for x in (weight.handle, weight * 3, tf.function(lambda: weight.assign_add(1) * 2)()):
    assert x.device.endswith("CPU:0"), x.device
config = tf.compat.v1.ConfigProto(device_count={{"GPU": 0}})
with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
    assert session.run(tf.square(3)) == 9
assert anygpu.stats()["programs_run"] == before and anygpu.stats()["host_fallbacks"] == 0
"""
    python("-c", script)


def test_the_mnist_cnn_learns_with_tensorflows_imports_and_backend(command, root, tmp_path):
    source = (root / "examples/mnist_cnn.py").read_text()
    source = source.replace("import keras\n", "import anygpu\nfrom tensorflow import keras\n")
    source = source.replace("from keras import", "from tensorflow.keras import")
    (tmp_path / "train.py").write_text(
        f"{source}print(keras.backend.backend(), anygpu.stats()['flops'] > 1e10)"
    )
    options = "--epochs", "1", "--examples", "6400"
    lines = command("run", "--backend", "tensorflow", "train.py", *options).stdout.splitlines()
    (accuracy,) = (float(line.split()[-1]) for line in lines if line.startswith("test accuracy"))
    assert accuracy >= 0.65
    assert lines[-1] == "tensorflow True"


def test_a_script_that_asks_for_a_gpu_gets_our_device(command, tmp_path):
    (tmp_path / "train.py").write_text("""
import tensorflow as tf, anygpu
(gpu,) = tf.config.list_physical_devices("GPU")
tf.config.set_visible_devices([gpu], "GPU")
tf.config.experimental.set_memory_growth(gpu, True)
with tf.device("/GPU:0"):
    layer = tf.keras.layers.Dense(2)
    with tf.GradientTape() as tape:
        y = layer(tf.ones((3, 4)))
print(y.device[-5:], tape.gradient(y, layer.bias).numpy(), anygpu.stats()["kernels_launched"] > 0)
kinds = tf.distribute
for strategy in (kinds.OneDeviceStrategy("/gpu:0"), kinds.MirroredStrategy(["GPU:0"])):
    with strategy.scope():
        weight = tf.Variable(2.0)
    assert "OCL" in weight.device and strategy.run(tf.function(lambda: weight * 3)) == 6
with tf.Graph().as_default(), tf.compat.v1.Session() as session, tf.device("/gpu:0"):
    before, x = anygpu.stats()["kernels_launched"], tf.compat.v1.placeholder("float32")
    assert session.run(tf.matmul(x, x), {x: [[3]]}) == 9
    assert anygpu.stats()["kernels_launched"] > before
""")
    assert command("run", "train.py").stdout == "OCL:0 [3. 3.] True\n"


def test_what_the_device_lacks_runs_on_the_cpu_and_says_so(python):
    script = """
import tensorflow as tf, anygpu, numpy as np
x = np.array([[1, 2], [3, 4]], "complex128")
z = tf.square(tf.constant(x))
assert z.device.endswith("CPU:0") and anygpu.stats()["host_fallbacks"] == 1
np.testing.assert_array_equal(z, x * x)
np.testing.assert_array_equal(tf.transpose(z, (1, 0)), x.T**2)
np.testing.assert_array_equal(tf.gather(x, [1]), x[1:])
weight = tf.Variable(2.0)
scaled = tf.function(lambda x: tf.cast(x + x, "float32") * weight + 1)
step = tf.function(lambda batches: scaled(next(batches)))
launched = anygpu.stats()["kernels_launched"]
np.testing.assert_array_equal(step(iter(tf.data.Dataset.from_tensors(x))), 4 * x + 1)
assert anygpu.stats()["kernels_launched"] > launched
"""
    assert "Square ran on the CPU" in python("-c", script).stderr


@pytest.mark.parametrize(
    ("before", "device", "reason"),
    [
        ("pass", None, "no OpenCL or Vulkan GPU was found"),
        ("import anygpu._tensorflow as t; t.VERSIONS = ('1.0',)", "cpu", "we know 1.0 to 1.0"),
        (
            "import anygpu._tensorflow as t; t._CLIENT_MAKER = b'_ZN9no_such'",
            "cpu",
            "lacks the function",
        ),
    ],
)
def test_without_our_device_tensorflow_works_as_ever(before, device, reason, python):
    after = "print(tf.function(tf.square, jit_compile=True)(tf.constant(3)).numpy())"
    verdict = "import anygpu._tensorflow as t; print(t.verdict)"
    lines = python(
        "-c", f"{before}; {DEVICES}; {after}; {verdict}", ANYGPU_DEVICE=device
    ).stdout.splitlines()
    assert lines[:2] == ["['CPU']", "9"]
    assert reason in lines[2]


def test_the_doctor_says_why_a_framework_keeps_its_devices(command):
    report = json.loads(command("doctor", "--json", status=1, ANYGPU_DEVICE="none").stdout)
    reason = "it keeps its own devices, since ANYGPU_DEVICE is none"
    assert report["frameworks"] == {"tensorflow": reason, "torch": reason}
