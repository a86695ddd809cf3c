"""`anygpu doctor`. Drivers are called only in child processes, since a broken one may crash."""

import argparse
import dataclasses
import importlib.util
import json
import os
import platform
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from anygpu import _core
from anygpu._cli import hardware
from anygpu._cli.report import anonymous
from anygpu._devices import devices, say

_SECONDS_TO_HANG = 300
_PACKAGES = ("anygpu", "jax", "jaxlib", "keras", "tensorflow", "torch")
_PREFIXES = ("ANYGPU_", "JAX_PLATFORMS", "KERAS_BACKEND", "OCL_ICD_", "RUSTICL_", "VK_")


def _survey() -> dict[str, Any]:
    listed = [dataclasses.asdict(d) | {"limits": _core.limits(d.index)} for d in devices()]
    try:
        return {"devices": listed, "chosen": _core.choose_device(_core.requested_device())}
    except RuntimeError as error:
        return {"devices": listed, "chosen": None, "problem": str(error)}


def _in_a_child(*arguments: str, module: str = __name__, **variables: str) -> Any:
    """What the module prints when run with those arguments. Raises if it does not get there."""
    command = [sys.executable, "-P", "-m", module, *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, timeout=_SECONDS_TO_HANG, env=os.environ | variables
        )
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"the driver hung for {_SECONDS_TO_HANG} seconds") from None
    if done.returncode != 0:
        said = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
        raise RuntimeError(" ".join([f"the test ended with status {done.returncode}.", *said]))
    return json.loads(done.stdout.splitlines()[-1])


def _tests(index: int) -> Any:
    try:
        return _in_a_child(str(index))
    except RuntimeError as error:
        return [{"check": "all", "problem": str(error), "dropped": ""}]


def _frameworks() -> dict[str, str]:
    """Whether those that are installed get our device, and if not, why."""
    verdicts = {}
    for name in filter(importlib.util.find_spec, ("tensorflow", "torch")):
        try:
            verdicts[name] = _in_a_child(name)
        except RuntimeError as error:
            verdicts[name] = f"importing it failed: {error}"
    return verdicts


def _verdict(framework: str) -> str:
    importlib.import_module(framework)
    return str(importlib.import_module(f"anygpu._{framework}").verdict)


def _examine() -> dict[str, Any]:
    try:
        survey = _in_a_child()
    except RuntimeError as error:
        survey = {"devices": [], "chosen": None, "problem": f"listing the devices failed: {error}"}
    for device in survey["devices"]:
        device["tests"] = _tests(device["index"])
        device["usable"] = all(test["dropped"] or not test["problem"] for test in device["tests"])
    gpus = [device for device in survey["devices"] if device["type"] == "gpu"]
    cards = hardware.cards(Path("/"))
    advice = hardware.advice(cards, [f"{d['name']} {d['platform']}" for d in gpus], Path("/"))
    if {d["platform"] for d in gpus if not d["platform"].startswith("Vulkan")} == {"Clover"}:
        advice.append(
            "Clover is Mesa's old driver: Mesa 23.1 and later have rusticl, which is better."
        )
    installed = {
        package.name.replace("_", "-").removesuffix("-cpu"): package.version
        for package in metadata.distributions()
    }
    return {
        "system": platform.platform(),
        "python": platform.python_version(),
        "packages": {name: installed.get(name) for name in _PACKAGES},
        "frameworks": _frameworks(),
        "variables": {k: v for k, v in sorted(os.environ.items()) if k.startswith(_PREFIXES)},
        "cards": [dataclasses.asdict(card) for card in cards],
        "registered_drivers": hardware.registered_drivers(Path("/")),
        "problem": None,
        **survey,
        "advice": advice,
    }


def _pairs(entries: dict[str, Any]) -> str:
    return ", ".join(f"{k}={'missing' if v is None else v}" for k, v in entries.items()) or "none"


def _print(report: dict[str, Any]) -> None:
    print(f"System: {report['system']}, Python {report['python']}")
    print("Packages:", _pairs(report["packages"]))
    for name, verdict in report["frameworks"].items():
        print(f"{name}: {verdict}")
    print("Variables:", _pairs(report["variables"]))
    cards = [f"{c['name']} {c['kernel_driver']}".strip() for c in report["cards"]]
    print("Cards:", ", ".join(cards) or "none seen")
    print("Registered drivers:", _pairs(report["registered_drivers"]))
    for device in report["devices"]:
        mark = "*" if device["index"] == report["chosen"] else " "
        print("\n{} {index}: {name} ({platform}), {type}, driver {driver}".format(mark, **device))
        sizes = {name: device[name] for name in ("compute_units", "memory_bytes")}
        print("    ", _pairs(sizes | device["limits"]))
        for test in device["tests"]:
            remedy = f"; it runs without {test['dropped']}" if test["dropped"] else ""
            outcome = f"FAILED: {test['problem']}{remedy}" if test["problem"] else "passed"
            print(f"     {test['check']}: {outcome}")
    for line in filter(None, [report["problem"], *report["advice"]]):
        print(f"\n{line}")


def survey_of(index: int) -> dict[str, Any]:
    """What survey.py finds on that device, or else the "problem"."""
    try:
        found = dict(_in_a_child(module="anygpu._cli.survey", ANYGPU_DEVICE=str(index)))
    except RuntimeError as error:
        return {"problem": str(error)}
    wrong = [one["op"] for one in found["ops"] if not one["agrees"]]
    return found | {"problem": f"these ops are wrong: {', '.join(wrong)}" if wrong else None}


def main(options: argparse.Namespace) -> int:
    if options.report and (options.report.is_dir() or not options.report.parent.is_dir()):
        raise RuntimeError(f"the report cannot be written as {options.report}")
    report = _examine()
    is_well = report["chosen"] is not None and report["devices"][report["chosen"]]["usable"]
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    if options.report:
        survey: dict[str, Any] = {"problem": "no usable device is chosen"}
        if is_well:
            survey = survey_of(report["chosen"])
        options.report.write_text(json.dumps(anonymous(report | {"survey": survey}), indent=2))
        problem = survey["problem"]
        say(f"the report is in {options.report}; {problem or 'all ops agree with the CPU'}")
        is_well = not problem
    return 0 if is_well else 1


if __name__ == "__main__":
    if not sys.argv[1:]:
        print(json.dumps(_survey()))
    elif sys.argv[1].isdecimal():
        print(json.dumps(_core.self_test(int(sys.argv[1]), False)))
    else:
        print(json.dumps(_verdict(sys.argv[1])))
