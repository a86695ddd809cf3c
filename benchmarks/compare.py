"""Times anygpu beside another JAX backend on the same machine, both in true float32.

Rows are those of rows.py, and may be patterns such as "layer_*". With --results, a run can be
resumed.
"""

import argparse
import fnmatch
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from tables import Report, Row, chart, tables
from turns import Results, Settings, Task, caches_in

DEFAULT_ROWS = ["matmul_4096", "vgg19_predict_8", "mobilenet_train_16", "mnist_cnn_fit"]
ROWS_PER_PROCESS = 5


class JaxResults(Results):
    def __init__(self, folder: Path, sides: dict[str, Settings]) -> None:
        super().__init__(folder)
        self._sides = sides

    def command(self, task: Task) -> tuple[list[str], Settings]:
        settings = {"JAX_DEFAULT_MATMUL_PRECISION": "highest", "KERAS_BACKEND": "jax"}
        settings |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        settings |= {} if task.rows[0].endswith("mixed") else {"ANYGPU_PORTABLE": "1"}
        words = [str(word) for row in task.rows for word in (row, self.path(row, task.side))]
        return ["measure.py", *words], settings | self._sides[task.side]

    def _distance(self, row: str, side: str, reference: str) -> float:
        got, expected = (np.load(self.path(row, s).with_suffix(".npy")) for s in (side, reference))
        expected = expected.astype("float64")
        return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))

    def check(self, row: str, side: str, ours: Report, peer: str) -> tuple[bool, str]:
        """Where the two differ, JAX on the CPU decides which of them is off."""
        error = self._distance(row, side, peer)
        words = f"{error:.0e}"
        if error > ours["tolerance"]:
            self.measure([Task([row], "cpu")])
            if self.read(row, "cpu") is None:
                return False, f"{words} UNDECIDED"
            error = self._distance(row, side, "cpu")
            words += f"; from the CPU {error:.0e}, peer {self._distance(row, peer, 'cpu'):.0e}"
        is_right = error <= ours["tolerance"] and ours["kernels_launched"] > 0
        return is_right, words if is_right else f"{words} WRONG"


def _known_rows() -> tuple[list[str], list[str]]:
    """All of them, and those that are held out."""
    listing = subprocess.check_output(
        [sys.executable, "-c", "import rows; print(*rows.ROWS); print(*rows.HELD_OUT)"],
        cwd=Path(__file__).parent,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "KERAS_BACKEND": "jax"},
        text=True,
    )
    everything, held_out = listing.splitlines()
    return everything.split(), held_out.split()


def _tasks(rows: list[str], side: str) -> list[Task]:
    """A few single functions share a process; a network's start and peak need one of its own."""
    groups: dict[str, list[str]] = {}
    for row in rows:
        kind = row.partition("_")[0]
        groups.setdefault(kind if kind in ("layer", "stream") else row, []).append(row)
    return [
        Task(group[first : first + ROWS_PER_PROCESS], side)
        for group in groups.values()
        for first in range(0, len(group), ROWS_PER_PROCESS)
    ]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=DEFAULT_ROWS)
    parser.add_argument("--peer", default="cuda", help="a JAX platform, or opencl for our own")
    parser.add_argument("--tuned", action="store_true", help="time ours after tuning too")
    parser.add_argument("--tf32", action="store_true", help="time the peer's default precision too")
    parser.add_argument("--cold", action="store_true", help="start with no compiled kernels")
    parser.add_argument("--jobs", type=int, default=1, help="processes that get ready at once")
    parser.add_argument("--seconds", type=float, help="stop then, and print the finished rows")
    parser.add_argument("--results", type=Path, help="a folder that keeps the results")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ratios in")
    return parser


def main() -> int:
    options = (parser := _parser()).parse_args()
    folder = options.results or Path(tempfile.mkdtemp(prefix="anygpu-benchmarks-"))
    folder.mkdir(parents=True, exist_ok=True)
    known, held_out = _known_rows()
    matches = [fnmatch.filter(known, pattern) for pattern in options.rows]
    if not all(matches):
        parser.error(f"the rows are {', '.join(known)}")
    names = list(dict.fromkeys(row for rows in matches for row in rows))

    ours, peer = "cold" if options.cold else "untuned", options.peer
    on_peer = {"JAX_PLATFORMS": ",".join(dict.fromkeys([peer, "cpu"]))}
    untuned = {"JAX_PLATFORMS": "ocl,cpu", "ANYGPU_TUNE": "off"}
    empty_caches = caches_in(Path(tempfile.mkdtemp(dir=folder))) if options.cold else {}
    sides = {
        "untuned": untuned,
        "cold": untuned | {"ANYGPU_TUNE": "auto"} | empty_caches,
        "tuned": untuned | {"ANYGPU_TUNE": "now"},
        "cpu": {"JAX_PLATFORMS": "cpu"},
        "tf32": on_peer | {"JAX_DEFAULT_MATMUL_PRECISION": "default"},
    }
    if peer == "opencl":
        on_peer = sides[ours] | {"ANYGPU_DEVICE": "gpu"}
    results = JaxResults(folder, sides | {peer: on_peer})
    with_products = [row for row in names if row not in held_out and not row.startswith("stream_")]
    in_float32 = [row for row in with_products if not row.endswith("mixed")]
    # Tuning takes longest, and builds the untuned kernels on its way.
    tasks = _tasks(with_products, "tuned") if options.tuned else []
    tasks += _tasks(names, ours) + _tasks(names, peer)
    tasks += _tasks(in_float32, "tf32") if options.tf32 else []
    results.measure(tasks, 1 if options.cold else options.jobs, options.seconds)

    rows, all_agree = [], True
    for name in names:
        mine, theirs, tuned, tf32 = (results.read(name, s) for s in (ours, peer, "tuned", "tf32"))
        if mine is None or theirs is None:
            continue
        is_right, verdict = results.check(name, ours, mine, peer)
        if tuned and not results.check(name, "tuned", tuned, peer)[0]:
            is_right, verdict = False, f"{verdict}; WRONG once tuned"
        all_agree &= is_right
        rows.append(Row(name, mine, theirs, tuned, tf32, verdict))
    print(tables(rows))
    if options.chart and rows:
        options.chart.write_text(chart(rows))
    return 0 if all_agree and len(rows) == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
