"""What an application tells the suite. Run by hand, it prints the same to the terminal."""

import atexit
import json
import os
import sys
from pathlib import Path

import anygpu
import numpy as np

cpu = "--cpu" in sys.argv
"""Whether the program is to ask its library for the CPU."""

_results = {}
_steps = []


def result(name, value, tolerance=1e-4):
    """Text and integers must equal the CPU's. Floats may differ by `tolerance` of the largest."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value
    _results[name] = {"value": np.asarray(value).tolist(), "tolerance": tolerance}


def step(*_given, **_named):
    """Ends a step. The counts between the last two calls are those of a steady step."""
    _steps.append(anygpu.stats())


@atexit.register
def _report():
    report = {"results": _results, "steps": _steps[-2:], "whole": anygpu.stats()}
    if path := os.environ.get("APPLICATION_REPORT"):
        if _results:  # A child process has none.
            Path(path).write_text(json.dumps(report))
    else:
        for name, found in _results.items():
            print(f"{name}: {found['value']!s:.200}")
