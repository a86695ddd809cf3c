"""Worker processes that build kernels, as a program sees them."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

START = """
import anygpu, numpy as np, onnx.parser, os, signal, sys, time
def run(*ops):
    nodes = " ".join(f"{op.lower()} = {op}(x)" for op in ops)
    outputs = ", ".join(f"float[64,64] {op.lower()}" for op in ops)
    text = f'<ir_version: 8, opset_import: ["": 17]> g (float[64,64] x) => ({outputs}) {{{nodes}}}'
    session = anygpu.onnx.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    return session.run(None, {"x": np.linspace(-3, 3, 4096, dtype="f").reshape(64, 64)})
"""


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(word) for path in lists for word in path.read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def wait_until(holds):
    for _ in range(1200):
        if holds():
            return
        time.sleep(0.05)
    pytest.fail("it never came about")


def test_workers_keep_nothing_of_their_parent_and_do_not_outlive_it(tmp_path):
    # An empty cache starts them. The forked child keeps the parent's ends of their channels open.
    program = """
os.set_inheritable(os.open("held", os.O_CREAT), True)
signal.signal(signal.SIGINT, lambda *_: None)
run("Exp")
os.killpg(0, signal.SIGINT)
if (forked := os.fork()) == 0:
    sys.stdin.read()
    os._exit(0)
print(forked, flush=True)
sys.stdin.read()
"""
    variables = {"ANYGPU_BUILDERS": "2", "ANYGPU_CACHE_DIR": str(tmp_path / "cache")}
    with subprocess.Popen(
        [sys.executable, "-c", START + program],
        env=os.environ | variables,
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as parent:
        forked = int(parent.stdout.readline())
        (worker,) = set(children(parent.pid)) - {forked}
        assert Path(f"/proc/{worker}/exe").readlink().name == "anygpu-builder"
        assert tmp_path / "held" not in map(Path.resolve, Path(f"/proc/{worker}/fd").iterdir())
        parent.send_signal(signal.SIGKILL)
        wait_until(lambda: not is_running(worker))
        assert is_running(forked)


def test_results_and_counts_do_not_depend_on_who_builds(python, tmp_path):
    program = """
results = run("Softmax", "Erf", "LogSoftmax") + run("Tanh", "Hardmax")
print(anygpu.stats()["kernels_built"], hash(np.array(results).tobytes()))
"""
    alone, shared = (
        python(
            *("-c", START + program),
            ANYGPU_BUILDERS=count,
            ANYGPU_CACHE_DIR=tmp_path / count,
            PYTHONHASHSEED=0,
        ).stdout.split()
        for count in "13"
    )
    assert alone == shared
    assert int(alone[0]) > 0


def test_a_bad_number_of_builders_is_refused(python):
    said = python("-c", START + "run('Exp')", ANYGPU_BUILDERS="many", status=1).stderr
    assert "ANYGPU_BUILDERS is a whole number from 1 up, not 'many'" in said


def test_a_long_build_shows_progress_on_a_terminal_only(install_driver, python):
    install_driver()
    program = """
import pathlib, pty
run("Exp")
pathlib.Path(os.environ["FAULT_FILES"], "fault").write_text("slow")
run("Neg")
screen, terminal = pty.openpty()
os.dup2(terminal, 2)
run("Abs")
os.write(2, b"the end")
shown = b""
while not shown.endswith(b"the end"):
    shown += os.read(screen, 1000)
sys.stdout.write(shown.decode().replace("\\r", "|"))
"""
    done = python("-c", START + program)
    assert "building" not in done.stderr
    assert re.search(r"\|anygpu: building kernels, 1 of 1\| {32}\|", done.stdout)
