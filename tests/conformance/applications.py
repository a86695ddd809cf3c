"""Runs the programs of the folder `applications` on the device, and beside it on the CPU.

The commands in a program's docstring say what it needs, and how it is started.
"""

import ast
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).with_suffix("")
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "anygpu-applications"
PROGRAMS = sorted(path.stem for path in FOLDER.glob("*.py") if path.stem != "observe")
LAUNCHERS = {"python": [sys.executable], "anygpu": [sys.executable, "-m", "anygpu"]}


def instructions(program):
    docstring = ast.get_docstring(ast.parse((FOLDER / f"{program}.py").read_text()))
    return [line.split() for line in re.findall(r"(?m)^ *((?:pip|python|anygpu) .*)", docstring)]


def provide(verb, requirements):
    """A folder with what `pip install` installs, or with the sources that `pip download` gets."""
    key = hashlib.sha256(requirements.read_bytes()).hexdigest()[:12]
    folder = CACHE / f"{requirements.stem}-{key}-{sys.implementation.cache_tag}"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            part = Path(scratch) / "part"
            pip = [sys.executable, "-m", "pip", verb, "-q", "--no-deps", "-r", requirements]
            if verb == "install":
                subprocess.run([*pip, "--no-compile", "--target", part], check=True)
            else:
                subprocess.run([*pip, "--ignore-requires-python", "--dest", scratch], check=True)
                for archive in Path(scratch).glob("*.tar.gz"):
                    shutil.unpack_archive(archive, part)
            if not folder.exists():  # Another shard may have been faster.
                part.rename(folder)
    return str(folder)


def run(command, packages, **variables):
    """The program's report. It runs in an empty folder."""
    words = [str(FOLDER / word) if word.endswith(".py") else word for word in command[1:]]
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "report.json"
        variables |= {
            "APPLICATION_REPORT": str(report),
            "PYTHONPATH": os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), *packages])),
            "PYTHONDONTWRITEBYTECODE": "",  # Imports are most of a small program's time.
        }
        done = subprocess.run(
            LAUNCHERS[command[0]] + words,
            cwd=scratch,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        print(*command, done.stdout, done.stderr, sep="\n")
        assert done.returncode == 0, f"{' '.join(command)}: {done.stderr[-1200:]}"
        return json.loads(report.read_text())


def assert_agrees(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        ours, cpus = np.asarray(found[name]["value"]), np.asarray(expected[name]["value"])
        assert ours.shape == cpus.shape, f"{name}: shape {ours.shape}, not {cpus.shape}"
        if cpus.dtype.kind == "f":
            error = np.abs(ours - cpus).max() / np.abs(cpus).max()
            print(f"{name}: off by {error:.1e} of the largest")
            assert error <= expected[name]["tolerance"], f"{name}: off by {error:.1e}"
        else:
            assert (ours == cpus).all(), f"{name}: {ours}, not {cpus}"


def steady_step(report):
    before, after = report["steps"]
    grown = {name: after[name] - before[name] for name in after}
    return {
        "launches": grown["kernels_launched"],
        "new programs": grown["programs_compiled"] + grown["programs_loaded"],
        "new kernels": grown["kernels_built"] + grown["kernels_loaded"],
        "host fall-backs": grown["host_fallbacks"],
    }


@pytest.mark.parametrize("program", PROGRAMS)
def test(program, record_property):
    lines = instructions(program)
    packages = [provide(line[1], FOLDER / line[-1]) for line in lines if line[0] == "pip"]
    on_cpu = ["python", f"{program}.py", "--cpu"]
    expected = run(on_cpu, packages, ANYGPU_DEVICE="none")["results"]

    for command in (line for line in lines if line[0] in LAUNCHERS):
        found = run(command, packages)
        assert_agrees(found["results"], expected)
        assert steady_step(found)["launches"] > 0, "the steady step launched no kernel"
    record_property("step", steady_step(found))
    record_property("launches", found["whole"]["kernels_launched"])
    record_property("kernels", found["whole"]["kernels_built"] + found["whole"]["kernels_loaded"])
    record_property("fallbacks", found["whole"]["host_fallbacks"])

    beside_us = run(on_cpu, packages)
    assert beside_us["results"] == expected, "anygpu changed a result on the CPU"
    assert beside_us["whole"]["kernels_launched"] == 0, "the CPU was asked for, and kernels ran"
    assert beside_us["whole"]["bytes_uploaded"] == 0, "the CPU was asked for, and data left it"
