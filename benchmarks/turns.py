"""Processes that get ready side by side, and then have the card to themselves in turn."""

import json
import os
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import TIMEOUT_MAX, Timer
from typing import Any

Settings = dict[str, str]


@dataclass(frozen=True)
class Task:
    """What one process measures."""

    rows: list[str]
    side: str


def caches_in(folder: Path) -> Settings:
    """Ours, and those that drivers keep themselves."""
    names = ["ANYGPU_CACHE_DIR", "CUDA_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "POCL_CACHE_DIR"]
    return {name: str(folder / name.partition("_")[0].lower()) for name in names}


def wait_for_turn() -> dict[str, Any]:
    """For the measuring process. Gives what to add to its reports."""
    print("ready", flush=True)
    return dict(json.loads(input()))


@contextmanager
def _killed_at(end: float | None, process: "subprocess.Popen[str]") -> Iterator[None]:
    limit = Timer(TIMEOUT_MAX if end is None else end - time.time(), process.kill)
    limit.start()
    try:
        yield
    finally:
        limit.cancel()


class Results(ABC):
    """A folder with a report for each row and side. What is there is not measured again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @abstractmethod
    def command(self, task: Task) -> tuple[list[str], Settings]:
        """A script of this folder, with its arguments."""

    def path(self, row: str, side: str) -> Path:
        return self.folder / f"{row}.{side}.json"

    def read(self, row: str, side: str) -> dict[str, Any] | None:
        path = self.path(row, side)
        return json.loads(path.read_text()) if path.exists() else None

    def measure(self, tasks: list[Task], jobs: int = 1, seconds: float | None = None) -> None:
        end = None if seconds is None else time.time() + seconds
        left = [
            Task(rows, task.side)
            for task in tasks
            if (rows := [row for row in task.rows if not self.path(row, task.side).exists()])
        ]
        while left and (end is None or time.time() < end):
            self._measure_together(left[:jobs], end)
            left = left[jobs:]

    def _measure_together(self, batch: list[Task], end: float | None) -> None:
        start, is_alone = time.time(), len(batch) == 1
        # One that is slow to get ready must not use up the turns of the others.
        last_call = end if end is None or is_alone else start + 0.6 * (end - start)
        with ExitStack() as stack:
            processes = [stack.enter_context(self._start(task)) for task in batch]
            for process in processes:
                assert process.stdout
                # One that is ready already has a moment to say so.
                with _killed_at(last_call and max(last_call, time.time() + 0.2), process):
                    next((line for line in process.stdout if line == "ready\n"), None)
            for task, process in zip(batch, processes, strict=True):
                with _killed_at(end, process):
                    process.communicate(json.dumps({"started": start if is_alone else None}) + "\n")
                fate = "failed, or ran out of time" if process.returncode else "done"
                words = f"{' '.join(task.rows)}, {task.side}: {fate} at {time.time() - start:.0f} s"
                print(words, file=sys.stderr)

    @contextmanager
    def _start(self, task: Task) -> Iterator["subprocess.Popen[str]"]:
        (script, *arguments), settings = self.command(task)
        with subprocess.Popen(
            [sys.executable, Path(__file__).with_name(script), *arguments],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()
