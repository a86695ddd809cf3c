import json
import os
import pty
from types import SimpleNamespace

import anygpu
import pytest
from anygpu._cli import setup

PLATFORM = "import jax; print(jax.numpy.ones(2).sum().device.platform)"
without_a_gpu = pytest.mark.skipif(
    any(device.type == "gpu" for device in anygpu.devices()), reason="there is a GPU"
)


def our_lines(done):
    return [line for line in done.stderr.splitlines() if line.startswith("anygpu:")]


def test_importing_imports_no_framework(python):
    modules = python("-c", "import sys, anygpu; print(*sys.modules)").stdout.split()
    assert "anygpu.keras" in modules
    assert not {"jax", "keras", "numpy", "tensorflow", "torch"} & set(modules)


def test_devices(command):
    listed = json.loads(command("devices", "--json", ANYGPU_DEVICE="0").stdout)
    assert [row["name"] for row in listed] == [device.name for device in anygpu.devices()]
    assert listed[0]["chosen"]
    assert command("devices", ANYGPU_DEVICE="0").stdout.startswith(f"* 0: {listed[0]['name']}")


def test_one_line_names_the_device_through_pythons_own_stream(python):
    program = f"import sys; sys.stderr = sys.stdout; {PLATFORM}"
    said, platform = python("-c", program, ANYGPU_DEVICE="0").stdout.splitlines()
    assert said.startswith(f"anygpu: using {anygpu.devices()[0].name}")
    assert platform == "ocl"


@without_a_gpu
def test_with_no_gpu_jax_keeps_its_cpu_and_one_line_says_why(python):
    done = python("-c", PLATFORM, ANYGPU_DEVICE=None)
    assert done.stdout == "cpu\n"
    (line,) = our_lines(done)
    assert "no OpenCL or Vulkan GPU" in line
    assert "ANYGPU_DEVICE" in line


def test_with_no_driver_likewise(python, tmp_path):
    done = python("-c", PLATFORM, ANYGPU_DEVICE=None, OCL_ICD_VENDORS=tmp_path)
    assert done.stdout == "cpu\n"
    assert "install your GPU's OpenCL or Vulkan driver" in done.stderr


def test_a_choice_that_cannot_be_met_is_an_error(python):
    done = python("-c", PLATFORM, ANYGPU_DEVICE="Voodoo 2", status=1)
    assert "no OpenCL or Vulkan device matches 'Voodoo 2'" in done.stderr


def test_setup_saves_a_choice_that_the_variable_beats(command, python, tmp_path):
    keras_file = tmp_path / "keras home/keras.json"
    keras_file.parent.mkdir()
    keras_file.write_text('{"backend": "torch", "epsilon": 0.5}')
    report = json.loads(command("setup", "--device", "0", "--keras", "--json").stdout)
    assert report["device"]["index"] == 0
    assert json.loads(keras_file.read_text()) == {"backend": "jax", "epsilon": 0.5}
    assert python("-c", PLATFORM, ANYGPU_DEVICE=None).stdout == "ocl\n"
    assert "Voodoo" in python("-c", PLATFORM, ANYGPU_DEVICE="Voodoo", status=1).stderr


def test_setup_takes_the_fastest_gpu_that_is_right(monkeypatch, capsys):
    def gpu(index, platform):
        return SimpleNamespace(index=index, name="Card", platform=platform, type="gpu")

    def survey(speeds, problem=None):
        return {"problem": problem, "benchmarks": [{"work_per_second": s} for s in speeds]}

    surveys = [survey([1, 16]), survey([8, 8]), survey([99, 99], "these ops are wrong: Exp")]
    monkeypatch.setattr(setup, "survey_of", surveys.__getitem__)
    assert setup._fastest([gpu(0, "One"), gpu(1, "Two"), gpu(2, "Three")]) == 1
    said = capsys.readouterr().err
    assert "(One): 50% of the best" in said and "(Three) fails: these ops" in said


def test_setup_asks_at_a_terminal(command, tmp_path):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"nonsense\n0\ny\n")
    done = command("setup", stdin=terminal)
    assert "type one of the numbers" in done.stderr
    assert "passed the self-test" in done.stdout
    assert json.loads((tmp_path / "keras home/keras.json").read_text()) == {"backend": "jax"}


def test_setup_leaves_broken_keras_settings_alone(command, tmp_path):
    keras_file = tmp_path / "keras home/keras.json"
    keras_file.parent.mkdir()
    keras_file.write_text("{oops")
    assert "was not changed" in command("setup", "--keras", status=1).stderr
    assert keras_file.read_text() == "{oops"


def test_run_hands_over_arguments_and_status(command, tmp_path):
    (tmp_path / "show.py").write_text(
        "import os, sys; print(__name__, os.environ['KERAS_BACKEND'], sys.argv[1:]); sys.exit(3)"
    )
    arguments = ["--backend", "a b", "-m", "--", "-h"]
    for program in (["show.py"], ["-m", "show"], ["--backend", "jax", "show.py"]):
        assert (
            command("run", *program, *arguments, status=3).stdout == f"__main__ jax {arguments}\n"
        )


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["run"], 1, "name a script"),
        (["run", "absent.py"], 1, "there is no script 'absent.py'"),
        (["run", "--backend", "theano", "x.py"], 2, "invalid choice"),
        (["bench", "keras", "skynet"], 1, "there is no model 'skynet'"),
        (["bench", "keras", "mobilenet", "--batch-size", "0"], 2, "not a positive whole number"),
        (["setup", "--device", "Voodoo"], 1, "no OpenCL or Vulkan device matches"),
    ],
)
def test_mistakes_get_a_plain_error(command, arguments, status, words):
    done = command(*arguments, status=status)
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_bench_as_json(command):
    done = command("bench", "keras", "mnist_cnn", "--batch-size", "4", "--examples", "7", "--json")
    report = json.loads(done.stdout)
    assert (report["examples"], report["correct"]) == (8, True)
    assert report["launches_per_batch"] > 0


def test_cache_info_and_clear(command, python, tmp_path):
    cache = {"ANYGPU_CACHE_DIR": tmp_path / "cache"}
    python("-c", PLATFORM, **cache)
    assert json.loads(command("cache", "info", "--json", **cache).stdout)["files"] > 0
    assert "0 files" in command("cache", "clear", **cache).stdout


def test_debug_shows_each_pass_and_the_kernels(python):
    shown = python("-c", PLATFORM, ANYGPU_DEBUG="1").stderr
    for words in ("after import", "after simplify", "after split_sums", "kernel void", "plan of"):
        assert words in shown


def test_install_backend(python):
    program = "import anygpu; anygpu.keras.install_backend(); "
    program += "import keras; print(keras.ops.ones(1).device)"
    assert python("-c", program).stdout == "ocl:0\n"
    late = python("-c", f"import keras; {program}", KERAS_BACKEND="numpy", status=1)
    assert "already loaded with the backend 'numpy'" in late.stderr


PRODUCT = """
import anygpu, jax, numpy as np
x = np.ones((256, 256), "float32")
print(jax.jit(jax.named_scope("my_layer")(lambda x: x @ x))(x)[0, 0])
print(anygpu.stats()["tuning_milliseconds"] > 0)
"""


def test_profile_prints_a_table_and_writes_a_trace(command, tmp_path):
    (tmp_path / "product.py").write_text(PRODUCT)
    done = command("profile", "--trace", "trace.json", "product.py")
    assert done.stdout.startswith("256.0")
    assert "measured ceilings" in done.stderr
    assert "contract, my_layer/dot_general" in done.stderr
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [e["args"]["flops"] for e in events if e["name"] == "contract"] == [2 * 256**3]


def test_tuning_results_travel_to_another_cache(command, tmp_path):
    (tmp_path / "product.py").write_text(PRODUCT)
    here, there = ({"ANYGPU_CACHE_DIR": tmp_path / name} for name in ("here", "there"))
    assert command("tune", "product.py", **here).stdout == "256.0\nTrue\n"
    command("cache", "clear", **here)
    assert command("tune", "--export", "mine.txt", **here).stdout == "exported 1 results\n"
    assert command("tune", "--import", "mine.txt", **there).stdout == "imported 1 results\n"
    assert command("tune", "product.py", **there).stdout == "256.0\nFalse\n"
    assert "expected 'anygpu tuning" in command("tune", "--export", "product.py", status=1).stderr
    assert (tmp_path / "product.py").read_text() == PRODUCT
