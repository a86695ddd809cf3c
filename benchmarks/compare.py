"""Times anygpu beside another JAX backend on the same machine, both in true float32.

Rows are those of rows.py, and may be patterns such as "layer_*". With --results, a run can be
resumed.
"""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
from tables import Report, Row, chart, tables

DEFAULT_ROWS = ["matmul_4096", "vgg19_predict_8", "mobilenet_train_16", "mnist_cnn_fit"]
Settings = dict[str, str]


class Results:
    """A folder with a report for each row and side."""

    def __init__(self, folder: Path, sides: dict[str, Settings], seconds: float | None) -> None:
        self._folder, self._sides = folder, sides
        self._end = None if seconds is None else time.time() + seconds

    def _path(self, row: str, side: str) -> Path:
        return self._folder / f"{row}.{side}.json"

    def prepare(self, groups: list[list[str]], sides: list[str], jobs: int) -> None:
        """Fills our caches, with several processes at once."""
        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(lambda task: self._run("prepare", *task), product(groups, sides)))

    def measure(self, groups: list[list[str]], sides: list[str]) -> None:
        """One process at a time, since the peer times its algorithms as it compiles."""
        for rows, side in product(groups, sides):
            launched = time.time()
            if done := self._run("time", rows, side):
                path = self._path(done[0], side)
                path.write_text(json.dumps(json.loads(path.read_text()) | {"started": launched}))

    def _run(self, task: str, rows: list[str], side: str) -> list[str]:
        """Returns the rows that were still to do; none if that failed, or the time is up."""
        paths = {row: path for row in rows if not (path := self._path(row, side)).exists()}
        if task == "prepare":
            paths = {r: p for r, p in paths.items() if not p.with_suffix(".prepared").exists()}
        seconds = None if self._end is None else self._end - time.time()
        if not paths or (seconds is not None and seconds <= 0):
            return []
        settings = {"JAX_DEFAULT_MATMUL_PRECISION": "highest", "KERAS_BACKEND": "jax"}
        settings |= {} if rows[0].endswith("mixed") else {"ANYGPU_PORTABLE": "1"}
        settings |= self._sides[side]
        command = [sys.executable, str(Path(__file__).with_name("measure.py")), task]
        command += [str(word) for pair in paths.items() for word in pair]
        try:
            subprocess.run(command, env=os.environ | settings, timeout=seconds, check=True)
        except subprocess.SubprocessError as error:
            fate = "ran out of time" if isinstance(error, subprocess.TimeoutExpired) else "failed"
            print(f"{' '.join(paths)} {fate} on the side '{side}'", file=sys.stderr)
            return []
        return list(paths)

    def read(self, row: str, side: str) -> Report | None:
        path = self._path(row, side)
        return json.loads(path.read_text()) if path.exists() else None

    def _distance(self, row: str, side: str, reference: str) -> float:
        got, expected = (np.load(self._path(row, s).with_suffix(".npy")) for s in (side, reference))
        expected = expected.astype("float64")
        return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))

    def check(self, row: str, side: str, ours: Report, peer: str) -> tuple[bool, str]:
        """Where the two differ, JAX on the CPU decides which of them is off."""
        error = self._distance(row, side, peer)
        words = f"{error:.0e}"
        if error > ours["tolerance"]:
            self.measure([[row]], ["cpu"])
            if self.read(row, "cpu") is None:
                return False, f"{words} UNDECIDED"
            error = self._distance(row, side, "cpu")
            words += f"; from the CPU {error:.0e}, peer {self._distance(row, peer, 'cpu'):.0e}"
        is_right = error <= ours["tolerance"] and ours["kernels_launched"] > 0
        return is_right, words if is_right else f"{words} WRONG"


def _known_rows() -> list[str]:
    listing = subprocess.check_output(
        [sys.executable, "-c", "import rows; print(*rows.ROWS)"],
        cwd=Path(__file__).parent,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "KERAS_BACKEND": "jax"},
        text=True,
    )
    return listing.split()


def _groups(rows: list[str]) -> list[list[str]]:
    """Single functions share a process; a network's start and peak need one of its own."""
    groups: dict[str, list[str]] = {}
    for row in rows:
        kind = row.partition("_")[0]
        groups.setdefault(kind if kind in ("layer", "stream") else row, []).append(row)
    return list(groups.values())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=DEFAULT_ROWS)
    parser.add_argument("--peer", default="cuda", help="a JAX platform")
    parser.add_argument("--tuned", action="store_true", help="time ours after tuning too")
    parser.add_argument("--tf32", action="store_true", help="time the peer's default precision too")
    parser.add_argument("--cold", action="store_true", help="start with no compiled kernels")
    parser.add_argument("--jobs", type=int, default=1, help="processes that build our kernels")
    parser.add_argument("--seconds", type=float, help="stop then, and print the finished rows")
    parser.add_argument("--results", type=Path, help="a folder that keeps the results")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ratios in")
    return parser


def main() -> int:
    options = (parser := _parser()).parse_args()
    folder = options.results or Path(tempfile.mkdtemp(prefix="anygpu-benchmarks-"))
    folder.mkdir(parents=True, exist_ok=True)
    known = _known_rows()
    matches = [fnmatch.filter(known, pattern) for pattern in options.rows]
    if not all(matches):
        parser.error(f"the rows are {', '.join(known)}")
    names = list(dict.fromkeys(row for rows in matches for row in rows))

    ours, peer = "cold" if options.cold else "untuned", options.peer
    on_peer = {"JAX_PLATFORMS": ",".join(dict.fromkeys([peer, "cpu"]))}
    untuned = {"JAX_PLATFORMS": "ocl,cpu", "ANYGPU_TUNE": "off"}
    empty = tempfile.mkdtemp(dir=folder) if options.cold else ""
    sides = {
        "untuned": untuned,
        # NVIDIA's driver has a cache of its own.
        "cold": untuned | {"ANYGPU_CACHE_DIR": empty, "CUDA_CACHE_PATH": empty},
        "tuned": untuned | {"ANYGPU_TUNE": "now"},
        "cpu": {"JAX_PLATFORMS": "cpu"},
        "tf32": on_peer | {"JAX_DEFAULT_MATMUL_PRECISION": "default"},
    }
    results = Results(folder, sides | {peer: on_peer}, options.seconds)
    wanted = [ours, peer] + ["tuned"] * options.tuned + ["tf32"] * options.tf32
    if options.jobs > 1:
        warmed = [side for side in wanted if side in ("untuned", "tuned")]
        results.prepare(_groups(names), warmed, options.jobs)
    results.measure(_groups(names), wanted)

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
