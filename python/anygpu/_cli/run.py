"""`anygpu run` and `anygpu tune`."""

import argparse
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

from anygpu import _core
from anygpu.keras import install_backend


def program_of(options: argparse.Namespace) -> list[str]:
    """The script or module, and its arguments."""
    program: list[str] = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        raise RuntimeError("name a script to run, or a module with -m")
    if not options.is_module and not Path(program[0]).exists():
        raise RuntimeError(f"there is no script {program[0]!r}")
    return program


def _uses_tensorflows_ops(options: argparse.Namespace) -> bool:
    """Such a script cannot mix them with Keras on another backend."""
    script = Path(program_of(options)[0])
    is_there = not options.is_module and script.is_file() and importlib.util.find_spec("tensorflow")
    return bool(
        is_there and re.search(rb"\btf\.(GradientTape|Module|function|nn)\b", script.read_bytes())
    )


def prepare(options: argparse.Namespace) -> None:
    """Points the frameworks at our device, in this process and its children."""
    if options.backend == "auto" and _uses_tensorflows_ops(options):
        install_backend("tensorflow")
    elif options.backend != "auto" or importlib.util.find_spec("keras"):
        install_backend(options.backend)
    os.environ |= {"_ANYGPU_TORCH": "1", "_ANYGPU_RUN": "1"}
    if options.cuda_as_ocl:
        os.environ["_ANYGPU_CUDA_AS_OCL"] = "1"


def run(options: argparse.Namespace) -> int:
    """Hands over to Python itself, so that the program sees just what `python` would show it."""
    command = [sys.executable, "-m" if options.is_module else "--", *program_of(options)]
    prepare(options)
    if sys.platform == "win32":
        return subprocess.call(command)
    os.execv(sys.executable, command)


def tune(options: argparse.Namespace) -> int:
    if options.source is None and options.target is None:
        os.environ["ANYGPU_TUNE"] = "now"
        return run(options)
    if options.program:
        raise RuntimeError("--import and --export take no program")
    if options.source is not None:
        print(f"imported {_core.import_tuning(options.source)} results")
    if options.target is not None:
        print(f"exported {_core.export_tuning(options.target)} results")
    return 0
