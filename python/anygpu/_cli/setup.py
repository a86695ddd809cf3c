"""`anygpu setup`."""

import argparse
import dataclasses
import json
import os
import sys
from pathlib import Path
from statistics import geometric_mean

from anygpu import _core
from anygpu._cli.doctor import survey_of
from anygpu._devices import Device, describe, devices, say


def _ask(question: str) -> str:
    print(question, end=" ", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()


def _ask_for_device(found: list[Device]) -> int:
    has_gpu = any(device.type == "gpu" for device in found)
    default = _core.choose_device("gpu" if has_gpu else "0")
    print(*map(describe, found), sep="\n", file=sys.stderr)
    while True:
        try:
            return _core.choose_device(_ask(f"Which device? [{default}]") or str(default))
        except RuntimeError:
            say("type one of the numbers above, or part of a name")


def _fastest(found: list[Device]) -> int:
    """Each GPU under each of its drivers, or each device if there is no GPU."""
    speeds = {}
    for device in [device for device in found if device.type == "gpu"] or found:
        survey = survey_of(device.index)
        if survey["problem"]:
            say(f"{device.index}: {device.name} ({device.platform}) fails: {survey['problem']}")
            continue
        speeds[device.index] = geometric_mean(b["work_per_second"] for b in survey["benchmarks"])
    if not speeds:
        raise RuntimeError("no device works; `anygpu doctor` says more")
    best = max(speeds, key=speeds.__getitem__)
    for index, speed in speeds.items():
        device, share = found[index], speed / speeds[best]
        say(f"{index}: {device.name} ({device.platform}): {share:.0%} of the best speed")
    return best


def _lasting_name(device: Device) -> str:
    """Indices change when a driver is installed, so one is saved only to tell twins apart."""
    name = f"{device.name} ({device.platform})"
    return name if _core.choose_device(name) == device.index else str(device.index)


def _set_keras_backend() -> Path:
    """Changes the one entry, and leaves a file that it cannot read as it is."""
    path = Path(os.environ.get("KERAS_HOME") or Path.home() / ".keras").expanduser() / "keras.json"
    try:
        settings = json.loads(path.read_bytes()) if path.exists() else {}
        settings["backend"] = "jax"
    except (ValueError, TypeError) as error:
        raise RuntimeError(f"{path} is not a JSON object, so it was not changed: {error}") from None
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.resolve().with_name("keras.json.draft")
    draft.write_text(json.dumps(settings, indent=4))
    draft.replace(path.resolve())
    return path


def main(options: argparse.Namespace) -> int:
    may_ask = sys.stdin.isatty() and not options.yes and not options.json
    found = devices()
    if options.fastest:
        index = _fastest(found)
    elif may_ask and options.device is None:
        index = _ask_for_device(found)
    else:
        index = _core.choose_device(options.device or os.environ.get("ANYGPU_DEVICE", ""))
    device = found[index]
    _core.self_test(index, True)
    saved = _core.save_device(_lasting_name(device))
    if not options.json:
        print(f"{device.name} passed the self-test. The choice is saved in {saved}.")

    wants_keras = options.keras
    if wants_keras is None and may_ask:
        wants_keras = _ask("Make JAX Keras's backend for all your scripts? [y/N]")[:1] in ("y", "Y")
    keras_file = str(_set_keras_backend()) if wants_keras else None
    if options.json:
        report = {"device": dataclasses.asdict(device), "settings": saved, "keras": keras_file}
        print(json.dumps(report, indent=2))
    elif keras_file:
        print(f"Keras's backend is set in {keras_file}. Run your scripts as usual.")
    else:
        print("Run your scripts with `anygpu run SCRIPT`.")
    return 0
