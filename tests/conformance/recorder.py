"""The pytest plugin of scripts/conformance: takes cases from a queue, and records their fates."""

import json
import os
import random
import re
import sys
import time
import types
from pathlib import Path

import anygpu
import pytest

JOB_FILE = Path(os.environ["CONFORMANCE_JOB"])
JOB = json.loads(JOB_FILE.read_text())
OUTCOMES = {}  # Of the parts of the case that is running, with their messages.
OPS = []  # That TensorFlow ran in it. Counting changes its paths, so only a run on the CPU does.
MOST_CASES = 1500  # JAX keeps every program that it compiled, so a process takes only so many.


def record(case, outcome, **more):
    with Path(os.environ["CONFORMANCE_LOG"]).open("a") as log:
        log.write(
            json.dumps({"case": case, "outcome": outcome, "time": time.time(), **more}) + "\n"
        )


def device_name():
    if JOB["suite"].startswith(("opinfo", "torch_")):
        return sys.modules["torch"].ocl.get_device_name()
    if os.environ["ANYGPU_DEVICE"] == "none":
        return "the CPU"
    if JOB["suite"].startswith(("onnx", "darknet", "keras_tensorflow", "applications")):
        return anygpu._core.open_device()["name"]
    return sys.modules["jax"].devices()[0].device_kind


def note_op(op, *_, graph=None, **__):
    if graph is None:
        OPS.append(op)


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore")
    if JOB["suite"] == "keras_tensorflow" and os.environ["ANYGPU_DEVICE"] == "none":
        from tensorflow.python.framework import op_callbacks

        op_callbacks.add_op_callback(note_op)
    # Keras's tests import this from a file of its repository that its package lacks.
    sys.modules["conftest"] = types.SimpleNamespace(
        skip_if_backend=lambda backend, reason: pytest.mark.skipif(
            backend == os.environ["KERAS_BACKEND"], reason=reason
        )
    )


def pytest_collectreport(report):
    if report.failed and report.nodeid not in JOB["done"]:
        record(report.nodeid, "failed", message=report.longreprtext[-300:])


def pytest_collection_modifyitems(items):
    # In a shuffled order, the cases of a run that is not through are a fair sample too.
    chosen = sorted((i for i in items if re.search(JOB["only"], i.nodeid)), key=lambda i: i.nodeid)
    random.Random(JOB["seed"]).shuffle(chosen)
    done = set(JOB["done"])
    chosen = (
        [i for i in items if i.nodeid in JOB["cases"]]
        if "cases" in JOB
        else chosen[: JOB["sample"]]
    )
    items[:] = [item for item in chosen if item.nodeid not in done]


def pytest_runtestloop(session):
    """All processes have the same list. Each appends a byte to one file to draw a place in it."""
    with JOB_FILE.with_name("queue").open("ab", buffering=0) as queue:
        for _ in range(MOST_CASES):
            queue.write(b".")
            if queue.tell() > len(session.items):
                os._exit(0)
            item = session.items[queue.tell() - 1]
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
    os._exit(3)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    before = anygpu.stats()
    record(item.nodeid, "started")
    OUTCOMES.clear()
    OPS.clear()
    result = yield
    anygpu._core.finish()  # A driver's crash belongs to the case that queued the work.
    outcome = next((o for o in ("failed", "skipped") if o in OUTCOMES), "passed")
    counts = {
        "launches": anygpu.stats()["kernels_launched"] - before["kernels_launched"],
        "fallbacks": anygpu.stats()["host_fallbacks"] - before["host_fallbacks"],
        "ops": len(OPS),
        **dict(item.user_properties),  # A case that starts processes gives their counts.
    }
    record(item.nodeid, outcome, **counts, device=device_name(), message=OUTCOMES.get("failed", ""))
    return result


def pytest_runtest_logreport(report):
    crash = getattr(report.longrepr, "reprcrash", None)
    OUTCOMES.setdefault(report.outcome, (crash.message if crash else report.longreprtext)[:1500])
