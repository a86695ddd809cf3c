"""`anygpu run`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from anygpu.keras import install_backend


def main(options: argparse.Namespace) -> int:
    """Hands over to Python itself, so that the program sees just what `python` would show it."""
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        raise RuntimeError("name a script to run, or a module with -m")
    if not options.is_module and not Path(program[0]).exists():
        raise RuntimeError(f"there is no script {program[0]!r}")
    install_backend(options.backend)
    command = [sys.executable, "-m" if options.is_module else "--", *program]
    if sys.platform == "win32":
        return subprocess.call(command)
    os.execv(sys.executable, command)
