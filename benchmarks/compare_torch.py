"""Times anygpu beside eager PyTorch on another device of the same machine, both in true float32.

Rows are those of torch_rows.py. With --results, a run can be resumed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from anygpu._bench.agreement import distance
from timing import show

DEFAULT_ROWS = [
    "resnet50_train_64",
    "gpt2_train",
    "thousand_ops",
    "resnet50_onnx_1",
    "resnet50_onnx_32",
]
HEADINGS = ["Row", "Mode", "Ours, ms", "Peer, ms", "Ratio", "Launches", "Difference"]
HEADINGS += ["First three steps, s: ours, peer", "Peak MiB: ours, peer"]
# The results are the losses of three steps, and the first step's gradients are only so certain.
TOLERANCE = 1e-3


def _measure(row: str, side: str, is_peer: bool, folder: Path) -> Any:
    path = folder / f"{row}.{side}.json"
    if not path.exists():
        settings = {"ANYGPU_PORTABLE": "1", "ANYGPU_TUNE": "off"} | os.environ
        settings |= {"ANYGPU_DEVICE": "none"} if is_peer else {"_ANYGPU_TORCH": "1"}
        script = Path(__file__).with_name("torch_rows.py")
        subprocess.run([sys.executable, script, row, side, path], env=settings, check=True)
    return json.loads(path.read_text())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=DEFAULT_ROWS)
    parser.add_argument("--peer", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--eager", action="store_true", help="leave torch.compile out")
    parser.add_argument("--results", type=Path, help="a folder that keeps the results")
    options = parser.parse_args()
    folder = options.results or Path(tempfile.mkdtemp(prefix="anygpu-benchmarks-"))
    folder.mkdir(parents=True, exist_ok=True)
    print("|", " | ".join(HEADINGS), "|\n" + "|---" * len(HEADINGS) + "|", flush=True)
    all_agree = True
    for row in options.rows:
        theirs = _measure(row, options.peer, True, folder)
        for side in ["eager", "compiled"][: 2 if "train" in row and not options.eager else 1]:
            ours = _measure(row, side, False, folder)
            error = distance([ours["results"]], [theirs["results"]])
            is_right = error <= TOLERANCE and ours["launches"] and not ours["host_fallbacks"]
            all_agree &= bool(is_right)
            cells = [row, side, show(ours["times"]), show(theirs["times"])]
            cells += [f"{ours['times']['median'] / theirs['times']['median']:.2f}"]
            cells += [str(ours["launches"]), f"{error:.0e}" + ("" if is_right else " WRONG")]
            cells += [", ".join(f"{one['start_seconds']:.1f}" for one in (ours, theirs))]
            cells += [", ".join(f"{one['peak_bytes'] / 2**20:.0f}" for one in (ours, theirs))]
            print("|", " | ".join(cells), "|", flush=True)
    print(f"\nOurs on {ours['device']}; {options.peer} on {theirs['device']}.")
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
