"""Times anygpu beside another JAX backend on the same machine, both in true float32.

python benchmarks/compare.py [--peer cuda|cpu] [--results FOLDER] [ROW ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

DEFAULT_ROWS = ["matmul_4096", "vgg19_predict_8", "mobilenet_train_16", "mnist_cnn_fit"]
TOLERANCE = 1e-4


def _measure(row: str, platform: str, folder: Path) -> dict[str, Any]:
    """Each side has a process, and the device, to itself. A result in the folder is kept."""
    output = folder / f"{row}.{platform}.json"
    if not output.exists():
        settings = {
            "JAX_PLATFORMS": "cpu" if platform == "cpu" else f"{platform},cpu",
            "JAX_DEFAULT_MATMUL_PRECISION": "highest",
            "KERAS_BACKEND": "jax",
        }
        command = [sys.executable, str(Path(__file__).with_name("measure.py")), row, str(output)]
        subprocess.run(command, env=os.environ | settings, check=True)
    return dict(json.loads(output.read_text()), result=np.load(output.with_suffix(".npy")))


def _cells(ours: dict[str, float], theirs: dict[str, float]) -> list[str]:
    times = [f"{t['median']:.2f} ({t['least']:.2f} to {t['most']:.2f})" for t in (ours, theirs)]
    return [*times, f"{ours['median'] / theirs['median']:.2f}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=DEFAULT_ROWS, help="names from rows.py")
    parser.add_argument("--peer", default="cuda", help="a JAX platform")
    parser.add_argument("--results", type=Path, help="keeps results, so that a run can be resumed")
    options = parser.parse_args()
    folder = options.results or Path(tempfile.mkdtemp(prefix="anygpu-benchmarks-"))
    folder.mkdir(parents=True, exist_ok=True)

    print("| Row | Ours, ms | Peer, ms | Ratio | Ours, inputs on device | Peer | Ratio ", end="")
    print("| Launches | Difference |\n" + "|---" * 9 + "|", flush=True)
    devices, all_agree = set(), True
    for row in options.rows:
        ours, theirs = (_measure(row, platform, folder) for platform in ("ocl", options.peer))
        error = np.linalg.norm(ours["result"] - theirs["result"]) / np.linalg.norm(theirs["result"])
        agrees = bool(error <= TOLERANCE) and ours["launches"] > 0
        cells = [row, *_cells(ours["call"], theirs["call"])]
        cells += _cells(ours["on_device"], theirs["on_device"])
        cells += [str(ours["launches"]), f"{error:.0e}" + ("" if agrees else " WRONG")]
        print("|", " | ".join(cells), "|", flush=True)
        devices.add(f"Ours on {ours['device']}; the peer, {options.peer}, on {theirs['device']}.")
        all_agree &= agrees
    print("", *devices, sep="\n")
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
