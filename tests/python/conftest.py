import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import anygpu
import numpy as np
import pytest

os.environ.setdefault("ANYGPU_DEVICE", "cpu")
# The tests count devices, and a desktop has Vulkan drivers.
os.environ.setdefault("VK_DRIVER_FILES", os.devnull)
os.environ["KERAS_BACKEND"] = os.environ.get("TESTS_KERAS_BACKEND", "jax")
# A shell starts a job in the background with Ctrl-C ignored, and children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def draws_that_no_other_test_changes():
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture
def on_device():
    """A context that fails unless kernels ran in it."""

    @contextlib.contextmanager
    def context():
        launched = anygpu.stats()["kernels_launched"]
        yield
        assert anygpu.stats()["kernels_launched"] > launched

    return context


@pytest.fixture
def python(tmp_path):
    """Runs Python as a user with no settings would, elsewhere. None unsets a variable."""

    def run(*arguments, status=0, stdin=subprocess.DEVNULL, **variables):
        environment = {
            **os.environ,
            "KERAS_BACKEND": None,
            "KERAS_HOME": tmp_path / "keras home",
            "XDG_CONFIG_HOME": tmp_path / "my config",
            **variables,
        }
        done = subprocess.run(
            [sys.executable, *arguments],
            env={name: str(value) for name, value in environment.items() if value is not None},
            cwd=tmp_path,
            stdin=stdin,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def command(python):
    """The installed command `anygpu`."""
    script = Path(sys.executable).with_name("anygpu")
    return lambda *arguments, **options: python(script, *arguments, **options)


class FaultyDriver:
    """A copy of tests/driver/faulty_driver.cpp, which poses as a GPU and computes on PoCL."""

    def __init__(self, library, folder, file_name="driver.so", **settings):
        folder.mkdir()
        self.folder, self.path = folder, folder / file_name
        shutil.copy(library, self.path)
        self.set(
            real=Path("/etc/OpenCL/vendors/pocl.icd").read_text().strip(),
            name="Pretend GPU",
            vendor="AMD",
            platform="Pretend",
            version="1",
            type=4,
            units=8,
            megahertz=1000,
            integrated=0,
            memory=2**30,
            allocation=2**28,
        )
        self.set(**settings)

    def set(self, **settings):
        for name, value in settings.items():
            (self.folder / name).write_text(str(value))

    def take_log(self):
        calls = (self.folder / "log").read_text().split()
        self.set(log="")
        return calls


@pytest.fixture
def install_driver(root, tmp_path, monkeypatch):
    """Adds a faulty driver. Later processes see only those, and start with no choice or cache."""
    vendors = tmp_path / "vendors"
    vendors.mkdir()
    monkeypatch.setenv("OCL_ICD_VENDORS", str(vendors))
    monkeypatch.setenv("ANYGPU_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("ANYGPU_DEVICE", "ANYGPU_DEV_PROFILE", "RUSTICL_ENABLE"):
        monkeypatch.delenv(name, raising=False)

    def install(**settings):
        folder = tmp_path / f"driver{len(list(vendors.iterdir()))}"
        driver = FaultyDriver(root / "build/main/libfaulty_driver.so", folder, **settings)
        (vendors / f"{folder.name}.icd").write_text(f"{driver.path}\n")
        monkeypatch.setenv("FAULT_FILES", str(folder))
        return driver

    return install


@pytest.fixture
def all_on_device(on_device):
    """Fails a test that launched no kernel, or in which an op went through the host."""
    fallbacks = anygpu.stats()["host_fallbacks"]
    with on_device():
        yield
    assert anygpu.stats()["host_fallbacks"] == fallbacks
