"""ONNX Runtime's own sessions, with our provider."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import anygpu.onnx
import numpy as np
import onnx
import onnxruntime
import pytest
from test_onnx import counted, model_of, new_plans, normal

OURS = ["AnyGPUExecutionProvider"]
DOUBLE = "g (float[N] x) => (float[N] y) <float[1] w = {2}> { a = Mul (x, w)  y = Abs (a) }"
BRANCH = """g (float[N] x, bool c) => (float[N] y) <float[1] w = {2}> {
    e = Exp (x)
    y = If (c) <then_branch = t () => (float[N] a) { z = Mul (e, w)  a = OP (z) },
                else_branch = f () => (float[N] b) { b = Neg (x) }> }"""
# The model, its inputs but for x, and how many programs of ours a run takes.
MODELS = {
    "branch": (BRANCH.replace("OP", "Sqrt"), {"c": np.array(True)}, 2),
    "branch_with_another_op": (
        BRANCH.replace("OP", "ai.onnx.ml.Binarizer"),
        {"c": np.array(True)},
        1,
    ),
    "around_other_ops": (
        """g (float[N] x) => (float[N] y, string[N] s) {
            a = Exp (x)  b = ai.onnx.ml.Binarizer <threshold = 1.0> (a)  y = Add (a, b)
            s = Cast <to = 8> (b) }""",
        {},
        2,
    ),
    "loop": (
        """g (float[N] x, int64 n) => (float[N] y) {
            y = Loop (n, , x) <body = b (int64 i, bool c, float[N] v) => (bool d, float[N] u) {
                d = Identity (c)  u = Add (v, x) }> }""",
        {"n": np.array(3)},
        1,
    ),
    "sequence_as_output": (
        "g (float[N] x) => (seq(float[N]) s) { e = Exp (x)  s = SequenceConstruct (e, e) }",
        {},
        1,
    ),
    "attributes": (
        """g (float[N] x) => (float[?,?] y) {
            n = Shape (x)  ones = ConstantOfShape <value = float[1] {1.5}> (n)
            y = Einsum <equation = "i,j->ij"> (x, ones) }""",
        {},
        1,
    ),
}


def bytes_of(text):
    model = model_of(text)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
    return model.SerializeToString()


def session_of(text):
    anygpu.onnx.register()
    return onnxruntime.InferenceSession(bytes_of(text), providers=OURS)


@pytest.mark.parametrize(("text", "more", "programs"), MODELS.values(), ids=MODELS)
def test_it_takes_what_it_can_and_agrees_with_the_cpu(text, more, programs, on_device):
    ours, theirs = session_of(text), onnxruntime.InferenceSession(bytes_of(text))
    assert ours.get_providers()[0] == OURS[0] and OURS[0] not in theirs.get_providers()
    feed, found = {"x": normal(6), **more}, []
    with on_device():
        ran = counted("programs_run", lambda: found.extend(ours.run(None, feed)))
    assert 0 < ran <= programs
    np.testing.assert_allclose(found[0], theirs.run(None, feed)[0], rtol=1e-5)


def test_it_names_the_ops_that_it_leaves(capfd):
    session_of(MODELS["around_other_ops"][0])
    assert "left to ONNX Runtime: Binarizer, Cast\n" in capfd.readouterr().err


def test_new_lengths_need_no_compile_and_no_more_memory():
    session = session_of(DOUBLE)

    def run(lengths):
        for length in lengths:
            x = normal(length)
            np.testing.assert_array_equal(session.run(None, {"x": x})[0], abs(2 * x))

    run([0, 1, *range(100, 180, 10)])
    held = anygpu.stats()["bytes_in_use"]
    assert new_plans(lambda: run(range(101, 201))) == 0
    assert anygpu.stats()["bytes_in_use"] <= held + 4096


def test_bound_values_stay_on_the_device():
    session, x = session_of(DOUBLE), normal(5)
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(x, "ocl")]

    def run_thrice():
        for _ in range(3):
            binding = session.io_binding()
            binding.bind_ortvalue_input("x", values[-1])
            binding.bind_output("y", "ocl")
            session.run_with_iobinding(binding)
            values.extend(binding.get_outputs())

    session.run(None, {"x": x})
    assert counted("bytes_uploaded", run_thrice, "bytes_downloaded") == 0
    np.testing.assert_array_equal([one.numpy() for one in values[1:]], abs(x) * [[2], [4], [8]])
    values[0].update_inplace(np.ones(5, "f"))
    np.testing.assert_array_equal(session.run(None, {"x": values[0]})[0], [2] * 5)


def test_a_fault_is_an_error_and_the_session_lives_on():
    session = session_of("g (float[N] x, int64[1] i) => (float[1] y) { y = Gather (x, i) }")
    with pytest.raises(Exception, match="an index is out of range"):
        session.run(None, {"x": normal(3), "i": np.int64([3])})
    assert session.run(None, {"x": np.float32([1, 2]), "i": np.int64([1])})[0] == 2


def test_under_anygpu_run_every_session_gets_it(command, tmp_path):
    (tmp_path / "model.onnx").write_bytes(bytes_of(DOUBLE))
    (tmp_path / "script.py").write_text("""
import numpy as np, onnxruntime as ort, anygpu
shared = ort.SessionOptions()
for providers in (None, ["CPUExecutionProvider"], [("CUDAExecutionProvider", {"device_id": 0})]):
    before = anygpu.stats()["kernels_launched"]
    session = ort.InferenceSession("model.onnx", shared, providers=providers)
    assert session.run(None, {"x": np.float32([-1, 2])})[0].tolist() == [2, 4]
    assert anygpu.stats()["kernels_launched"] > before
saving = ort.SessionOptions()
saving.optimized_model_filepath = "saved.onnx"
ort.InferenceSession("model.onnx", saving)
""")
    command("run", "script.py")
    onnx.checker.check_model(tmp_path / "saved.onnx")


@pytest.fixture(scope="module")
def headers():
    if not shutil.which("micromamba"):
        pytest.skip("ONNX Runtime's headers are conda-forge's")
    prefix = Path.home() / ".cache/anygpu-onnxruntime-1.24"
    if not prefix.exists():
        with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch:
            create = ["micromamba", "create", "-qy", "--no-deps", "-c", "conda-forge", "-p"]
            subprocess.run([*create, f"{scratch}/new", "onnxruntime-cpp=1.24=*cpu"], check=True)
            with contextlib.suppress(OSError):  # Another worker was faster.
                Path(scratch, "new/include").rename(prefix)
    return prefix / "onnxruntime/core/session"


def test_a_program_in_c_loads_the_same_library(headers, root, tmp_path):
    (runtime,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.1*")
    (tmp_path / "libonnxruntime.so.1").symlink_to(runtime)
    (tmp_path / "model.onnx").write_bytes(bytes_of(DOUBLE))
    build = ["clang-19", "-I", headers, root / "examples/c/onnxruntime.c", runtime]
    subprocess.run([*build, f"-Wl,-rpath,{tmp_path}"], cwd=tmp_path, check=True)
    done = subprocess.run(
        ["./a.out", anygpu.onnx.provider_path(), "model.onnx"],
        cwd=tmp_path,
        env=os.environ | {"ANYGPU_DEBUG": "plan"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "2 4 6\n") and "map_mul_abs" in done.stderr


def test_slots_and_fields_lie_where_onnx_runtime_has_them(headers, root):
    path = root / "src/frontends/models/provider/abi.hpp"
    text = path.read_text()
    functions = re.findall(r"constexpr (\w+)<.*> (\w+);", text)
    structs = re.findall(r"\nstruct (\w+) \{\n(.*?)\n\}", text, re.DOTALL)
    assert len(functions) > 50 and len(structs) == 5
    claims = [
        f"offsetof(Ort{'Ep' * (kind == 'ForProviders')}Api, {name}) == 8 * {name}.kSlot"
        for kind, name in functions
    ]
    for name, body in structs:
        plain = " ".join(re.findall(r"Slot (.*);", body)).replace(",", " ").split()
        fields = re.findall(r"\(\*(\w+)\)", body) + plain
        claims += [f"offsetof({name}, {one}) == offsetof(Ort{name}, {one})" for one in fields]
    lines = [f'#include "{path}"', '#include "onnxruntime_c_api.h"']
    lines += ["using namespace anygpu::provider::abi;", *map("static_assert({});".format, claims)]
    clang = ["clang++-19", "-std=c++20", "-fsyntax-only", "-x", "c++", "-I", headers, "-"]
    subprocess.run(clang, input="\n".join(lines), text=True, check=True)
