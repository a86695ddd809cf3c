import re
import subprocess
from pathlib import Path

import anygpu

PACKAGE = Path(anygpu.__file__).parent


def test_the_wheel_is_small(root):
    (wheel,) = (root / "dist").glob("anygpu-*.whl")
    assert wheel.stat().st_size < 10_000_000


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
