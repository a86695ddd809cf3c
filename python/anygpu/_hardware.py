"""What the operating system knows of its GPUs, and what keeps them from OpenCL."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

_VENDORS = {0x1002: "AMD", 0x10DE: "NVIDIA", 0x8086: "Intel"}
_SPELLINGS = {"AMD": ("amd", "radeon", "gfx"), "NVIDIA": ("nvidia",), "Intel": ("intel",)}
_INSTALLERS = {
    "debian": ("apt install", "mesa-opencl-icd", "intel-opencl-icd", "nvidia-opencl-icd"),
    "fedora": ("dnf install", "mesa-libOpenCL", "intel-compute-runtime", None),
    "arch": ("pacman -S", "opencl-mesa", "intel-compute-runtime", "opencl-nvidia"),
    "suse": ("zypper install", "Mesa-libRusticlOpenCL", "intel-opencl", None),
}


@dataclass(frozen=True)
class Card:
    vendor: str
    name: str
    kernel_driver: str = ""

    def is_among(self, descriptions: list[str]) -> bool:
        spellings = _SPELLINGS.get(self.vendor, (self.vendor.lower(),))
        return any(word in text.lower() for word in spellings for text in descriptions)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return ""


def _named(names: list[str]) -> list[Card]:
    return [
        Card(next((v for v in _SPELLINGS if Card(v, "").is_among([name])), name.split()[0]), name)
        for name in names
        if name.strip()
    ]


def cards(root: Path) -> list[Card]:
    if sys.platform == "win32":
        query = "(Get-CimInstance Win32_VideoController).Name"
        return _named(_output("powershell", "-NoProfile", "-Command", query).splitlines())
    if sys.platform == "darwin":
        report = json.loads(_output("system_profiler", "-json", "SPDisplaysDataType") or "{}")
        return _named([gpu.get("sppci_model", "") for gpu in report.get("SPDisplaysDataType", [])])
    found = []
    for slot in sorted(root.glob("sys/bus/pci/devices/*")):
        vendor, model = (int(_read(slot / name) or "0", 16) for name in ("vendor", "device"))
        if _read(slot / "class").startswith("0x03") and vendor in _VENDORS:
            driver = (slot / "driver").resolve().name if (slot / "driver").is_symlink() else ""
            found.append(
                Card(_VENDORS[vendor], f"{_VENDORS[vendor]} [{vendor:04x}:{model:04x}]", driver)
            )
    return found


def registered_drivers(root: Path) -> dict[str, str]:
    """The loader's files on Linux, with the library that each names."""
    folder = Path(os.environ.get("OCL_ICD_VENDORS") or root / "etc/OpenCL/vendors")
    return {path.name: _read(path) for path in sorted(folder.glob("*.icd"))}


def _how_to_install(vendor: str, root: Path) -> str:
    if sys.platform != "linux":
        return f"install the current graphics driver from {vendor}, which includes OpenCL"
    release = _read(root / "etc/os-release").splitlines()
    kin = " ".join(line for line in release if line.startswith(("ID=", "ID_LIKE=")))
    for system, (command, *packages) in _INSTALLERS.items():
        package = dict(zip(("AMD", "Intel", "NVIDIA"), packages, strict=True))[vendor]
        if system in kin and package and not (vendor == "NVIDIA" and "ubuntu" in kin):
            return f"run `sudo {command} {package}`"
    driver = "Mesa's rusticl" if vendor == "AMD" else f"{vendor}'s OpenCL driver"
    return f"install {driver}"


def _closed_groups(root: Path) -> list[str]:
    """The groups that own the GPU files that this user may not open."""
    groups = set()
    for node in [*root.glob("dev/dri/renderD*"), *root.glob("dev/kfd")]:
        if not os.access(node, os.R_OK | os.W_OK):
            try:
                groups.add(node.group())
            except KeyError:
                groups.add(str(node.stat().st_gid))
    return sorted(groups)


def advice(found: list[Card], gpus: list[str], root: Path) -> list[str]:
    """What to do about each card that is not among the OpenCL devices with those descriptions."""
    lines = []
    missing = [card for card in found if not card.is_among(gpus)]
    for card in missing:
        lines.append(f"{card.name} has no OpenCL device: {_how_to_install(card.vendor, root)}.")
        if card.kernel_driver == "radeon":
            lines.append(
                f"{card.name} is on the old kernel driver. If it is a GCN card, boot with "
                "`radeon.si_support=0 amdgpu.si_support=1 "
                "radeon.cik_support=0 amdgpu.cik_support=1`."
            )
    if not missing and not gpus:
        lines.append(
            "No GPU was found. ANYGPU_DEVICE=cpu tries anygpu on a CPU driver such as PoCL."
        )
    if missing and sys.platform == "linux":
        for group in _closed_groups(root):
            lines.append(
                f"Join the GPU's group: run `sudo usermod -aG {group} $USER`, and log in again."
            )
        if not any(root.glob("dev/dri/renderD*")) and not any(root.glob("dev/nvidia0")):
            lines.append(
                "There is no /dev/dri. A container needs `--device /dev/dri` or `--gpus all`."
            )
    return lines
