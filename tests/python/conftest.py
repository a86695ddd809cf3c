import contextlib
import os
import subprocess
import sys
from pathlib import Path

import anygpu
import pytest

os.environ.setdefault("ANYGPU_DEVICE", "cpu")
os.environ["KERAS_BACKEND"] = "jax"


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
