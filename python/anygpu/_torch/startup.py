"""Opens the device and gives PyTorch its kernels, at the first use."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from anygpu import _core
from anygpu._devices import announce
from anygpu._torch import choice

_description: dict[str, Any] = {}
_lock = threading.RLock()


@contextlib.contextmanager
def _with_ctrl_c_put_off() -> Iterator[None]:
    handler, signals = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *given: signals.append(given))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if signals:
            handler(*signals[0])


def is_initialized() -> bool:
    return bool(_description)


def init() -> None:
    with _lock:
        if is_initialized():
            return
        description = _core.start_recorder(choice.settle())
        announce(description["name"], description["platform"])
        with _with_ctrl_c_put_off():  # Neither imports nor registrations can be repeated.
            # Only now, since a program that keeps to the CPU should not wait for it.
            from anygpu._torch import registry

            registry.register_all()
            _description.update(description)


def get_device_name(device: Any = None) -> str:
    init()
    return str(_description["name"])


def compute_units() -> int:
    init()
    return int(_description["compute_units"])
