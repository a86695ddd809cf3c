import grp
import json
import os
import re

import pytest
from anygpu._cli import hardware
from anygpu._cli.report import anonymous


def test_it_reports_each_template_on_the_chosen_device_and_writes_no_path(command, tmp_path):
    secret = tmp_path / "Ada Lovelace"
    report = command("doctor", "--report", "my report.json", ANYGPU_DEV_DUMP=secret).stdout
    assert "\n* " in report
    for check in ("map", "reduce", "rows", "transform"):
        assert f" {check}: passed" in report
    assert "product in " in report
    assert "FAILED" not in report

    text = (tmp_path / "my report.json").read_text()
    assert not re.search(r'Lovelace|[" ]/\w', text)
    survey = json.loads(text)["survey"]
    assert len(survey["ops"]) > 15 and all(one["agrees"] for one in survey["ops"])
    assert len(survey["benchmarks"]) == 5 and survey["launches"] > 0
    assert "cannot be written" in command("doctor", "--report", "no/such", status=1).stderr


def test_a_report_drops_the_paths_in_messages():
    said = r"cannot open 'C:\Users\Ada L\a.dll' for RADV/ACO: see /home/ada l/log"
    found = anonymous({"variables": {}, "registered_drivers": {}, "problem": said})
    assert found["problem"] == "cannot open '<path>' for RADV/ACO: see <path>"


def test_it_outlives_a_driver_that_crashes(install_driver, command):
    install_driver(units="not a number")
    assert "listing the devices failed" in command("doctor", status=1).stdout


@pytest.fixture
def machine(tmp_path):
    """The files of a Linux machine with an RX 580, a sound card and Intel's graphics."""
    slots = [
        ("0x030000", "0x1002", "0x67df"),
        ("0x040300", "0x1002", "0xaaf0"),
        ("0x030000", "0x8086", "0x3e92"),
    ]
    for number, values in enumerate(slots):
        slot = tmp_path / f"sys/bus/pci/devices/0000:0{number}:00.0"
        slot.mkdir(parents=True)
        for name, value in zip(("class", "vendor", "device"), values, strict=True):
            (slot / name).write_text(value + "\n")
    (tmp_path / "etc").mkdir()
    return tmp_path


def advice(root):
    return "\n".join(hardware.advice(hardware.cards(root), ["Intel(R) UHD Graphics"], root))


@pytest.mark.parametrize(
    ("release", "words"),
    [
        ('ID=linuxmint\nID_LIKE="ubuntu debian"', "`sudo apt install mesa-opencl-icd`"),
        ("ID=fedora", "`sudo dnf install mesa-libOpenCL`"),
        ("ID=manjaro\nID_LIKE=arch", "`sudo pacman -S opencl-mesa`"),
        ("ID=gentoo", "install Mesa's rusticl"),
    ],
)
def test_it_names_the_package_for_the_card_without_a_device(release, words, machine):
    (machine / "etc/os-release").write_text(release)
    assert "AMD [1002:67df] has no OpenCL or Vulkan device" in advice(machine)
    assert words in advice(machine)
    assert advice(machine).count("has no OpenCL or Vulkan device") == 1
    assert "--device /dev/dri" in advice(machine)


@pytest.mark.parametrize(
    ("model", "release", "words"),
    [
        ("0x3e92", "ID=debian\nVERSION_CODENAME=bookworm", "apt install intel-opencl-icd`."),
        ("0x3e92", "ID=fedora", "mesa-libOpenCL`, or install Intel's `-legacy1` packages."),
        ("0x56a0", "ID=fedora", "dnf install intel-compute-runtime`."),
        ("0x56a0", "ID=debian\nVERSION_CODENAME=trixie", "apt install mesa-opencl-icd`."),
        ("0x56a0", "ID=ubuntu\nID_LIKE=debian", "apt install intel-opencl-icd`."),
    ],
)
def test_intels_package_depends_on_the_chip_and_the_release(model, release, words, machine):
    (machine / "etc/os-release").write_text(release)
    (machine / "sys/bus/pci/devices/0000:02:00.0/device").write_text(model)
    assert hardware.advice(hardware.cards(machine), ["Radeon"], machine)[0].endswith(words)


def test_it_names_the_group_to_join(machine, monkeypatch):
    (machine / "dev/dri").mkdir(parents=True)
    (machine / "dev/dri/renderD128").touch()
    assert "usermod" not in advice(machine)
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may open anything.
    assert f"usermod -aG {grp.getgrgid(os.getgid()).gr_name}" in advice(machine)
