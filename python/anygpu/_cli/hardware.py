"""What the operating system knows of its GPUs, and what keeps them from us."""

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
# The high bytes of the PCI numbers of Intel's Gen8 to Gen11, which its current driver has dropped.
_OLD_INTEL = {0x16, 0x19, 0x1A, 0x22, 0x31, 0x3E, 0x45, 0x4E, 0x59, 0x5A, 0x87, 0x8A, 0x9B}
_RELEASES_WITH_OLD_INTEL = ("bullseye", "bookworm", "jammy", "noble")


@dataclass(frozen=True)
class Card:
    vendor: str
    name: str
    kernel_driver: str = ""
    is_old_intel: bool = False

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
        return subprocess.run(command, capture_output=True, errors="replace", timeout=30).stdout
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
            maker = _VENDORS[vendor]
            is_old_intel = maker == "Intel" and model >> 8 in _OLD_INTEL
            found.append(Card(maker, f"{maker} [{vendor:04x}:{model:04x}]", driver, is_old_intel))
    return found


def registered_drivers(root: Path) -> dict[str, str]:
    """The loader's files on Linux, with the library that each names."""
    folder = Path(os.environ.get("OCL_ICD_VENDORS") or root / "etc/OpenCL/vendors")
    return {path.name: _read(path) for path in sorted(folder.glob("*.icd"))}


def _release(root: Path, *keys: str) -> str:
    """The values in os-release of the keys that end so."""
    pairs = (line.partition("=") for line in _read(root / "etc/os-release").splitlines())
    return " ".join(value for key, _, value in pairs if key.endswith(keys))


def _needs_mesa(card: Card, root: Path) -> bool:
    if card.vendor != "Intel":
        return card.vendor == "AMD"
    if any(name in _release(root, "CODENAME") for name in _RELEASES_WITH_OLD_INTEL):
        return False
    kin = _release(root, "ID", "ID_LIKE")
    return card.is_old_intel or ("debian" in kin and "ubuntu" not in kin)


def _how_to_install(card: Card, root: Path) -> str:
    if sys.platform != "linux":
        return f"install the current graphics driver from {card.vendor}, which includes OpenCL"
    kin, needs_mesa = _release(root, "ID", "ID_LIKE"), _needs_mesa(card, root)
    step = "install Mesa's rusticl" if needs_mesa else f"install {card.vendor}'s OpenCL driver"
    for system, (command, mesa, intel, nvidia) in _INSTALLERS.items():
        package = mesa if needs_mesa else intel if card.vendor == "Intel" else nvidia
        if system in kin and package and not (card.vendor == "NVIDIA" and "ubuntu" in kin):
            step = f"run `sudo {command} {package}`"
    if needs_mesa and card.is_old_intel:
        step += ", or install Intel's `-legacy1` packages"
    return step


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
    """What to do about each card that is not among the devices with those descriptions."""
    lines = []
    missing = [card for card in found if not card.is_among(gpus)]
    for card in missing:
        lines.append(f"{card.name} has no OpenCL or Vulkan device: {_how_to_install(card, root)}.")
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
