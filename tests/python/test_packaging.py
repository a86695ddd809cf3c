import re
import subprocess
from pathlib import Path

import anygpu

PACKAGE = Path(anygpu.__file__).parent


def test_the_wheel_is_small(root):
    (wheel,) = (root / "dist").glob("anygpu-*.whl")
    assert wheel.stat().st_size < 4_000_000


def test_the_library_links_only_to_the_systems_runtime():
    listing = subprocess.check_output(["readelf", "-d", PACKAGE / "libanygpu.so"], text=True)
    needed = set(re.findall(r"NEEDED.*\[(?:lib)?([a-z+_]+)", listing, re.IGNORECASE))
    assert "c" in needed
    assert needed <= {"c", "m", "dl", "pthread", "gcc_s", "stdc++", "ld"}


def test_one_file_calls_the_operating_system(root):
    system_header = re.compile(r"#include <(unistd|dlfcn|fcntl|pthread|windows|sys/\w+)\.h>")
    sources = (root / "src").rglob("*.?pp")
    assert [path.name for path in sources if system_header.search(path.read_text())] == [
        "system.cpp"
    ]


# What each folder of src may include, besides itself and what those may.
LAYERS = {
    "base": [],
    "target": ["base"],
    "ir": ["base"],
    "ops": ["ir"],
    "schedule": ["ops", "target", "schedule/loops"],
    "schedule/loops": ["schedule"],
    "passes": ["schedule"],
    "passes/attention": ["passes"],
    "passes/convolution": ["passes"],
    "kernel": ["schedule"],
    "kernel/lines": ["kernel"],
    "kernel/routines": ["kernel"],
    "compiler": ["passes", "kernel"],
    "backend": ["kernel"],
    "backend/opencl": ["backend", "kernel/routines"],
    "backend/vulkan": ["backend", "kernel/routines"],
    "builder": ["backend"],
    "runtime": ["compiler", "backend", "runtime/tuning"],
    "runtime/tuning": ["runtime"],
    "frontends/tile": ["ops"],
    "frontends/custom": ["frontends/tile"],
    "frontends/xla/stablehlo": ["compiler", "frontends/custom"],
    "frontends/xla/hlo": ["frontends/xla/stablehlo"],
    "frontends/xla/pjrt": ["frontends/xla/hlo", "runtime"],
    "frontends/xla/tensorflow": ["frontends/xla/pjrt"],
    "frontends/torch/recorder": ["runtime"],
    "frontends/torch/aten": ["frontends/torch/recorder", "frontends/custom"],
    "frontends/models/session": ["runtime"],
    "frontends/models/onnx": ["frontends/models/session"],
    "frontends/models/darknet": ["frontends/models/session"],
    "frontends/models": [
        "frontends/models/onnx",
        "frontends/models/darknet",
        "frontends/xla/stablehlo",
    ],
    "frontends/models/provider": ["frontends/models/onnx"],
    "c_api": ["anygpu", "frontends/models", "frontends/models/provider"],
    "python": ["c_api", "frontends/torch/aten", "frontends/xla/tensorflow"],
}


def test_no_folder_reaches_past_its_layer(root):
    def reach(folder):
        found = {folder}
        while more := {below for one in found for below in LAYERS.get(one, [])} - found:
            found |= more
        return found

    for path in (root / "src").rglob("*.?pp"):
        included = set(re.findall(r'#include "(.+)/\w+\.h', path.read_text()))
        if path == root / "src/backend/backend.cpp":  # The list of back ends.
            included = {folder for folder in included if not folder.startswith("backend/")}
        assert included <= reach(path.parent.relative_to(root / "src").as_posix()), path


def test_only_back_ends_and_targets_name_an_interface_or_a_vendor(root):
    names = "opencl|cl_[a-z]+|vulkan|nvidia|ptx|amd|radeon|gcn|rdna|intel|apple|mesa|rusticl|pocl"
    for path in (root / "src").rglob("*.?pp"):
        if path.relative_to(root / "src").parts[0] not in ("backend", "target"):
            assert not re.findall(rf"(?i)(?<![a-z])(?:{names})(?![a-z])", path.read_text()), path
