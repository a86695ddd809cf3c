"""Has Ctrl-C raised as what it is, and where it loses nothing.

Python raises an interrupt as soon as a call returns. In `weights = step(weights)` with donation,
that drops the new weights when the old ones are gone. So from the end of such a run until its
results are stored, our handler stands in for the program's. What it postpones is raised by the next
such run, before that changes anything, or else by a timer. All of this happens in the main thread.
"""

import importlib
import signal
import sys
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from anygpu import _core

_LONGEST_SECONDS = 0.25
_WRAPPERS = ("jax.", "flax.", "equinox.")
"""Packages whose `jit` stands between the program and a run."""
_SIGINT = int(signal.SIGINT)
# What `signal` wraps. Its conversions to and from enumerations would cost each step 30 µs.
_handlers = importlib.import_module("_signal")


class _Reminder(threading.Thread):
    """Signals the main thread, which may be asleep, until it is cancelled."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.cancelled = threading.Event()

    def run(self) -> None:
        while not self.cancelled.wait(_LONGEST_SECONDS):
            if _handlers.getsignal(_SIGINT) is not _handle:  # A notebook's cell has ended.
                _state.error = None
                return
            if sys.platform == "win32":
                signal.raise_signal(signal.SIGINT)
            else:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


@dataclass
class _State:
    handler: Any = None
    """The program's own."""
    deadline: float = 0
    error: BaseException | None = None
    reminder: _Reminder = field(default_factory=_Reminder)


_state = _State()


def _stand_in() -> None:
    _state.deadline = time.monotonic() + _LONGEST_SECONDS
    handler = _handlers.getsignal(_SIGINT)
    if handler is not _handle and (callable(handler) or _state.error is not None):
        _state.handler = handler
        _handlers.signal(_SIGINT, _handle)


def _handle(number: int, frame: Any) -> None:
    is_due = time.monotonic() >= _state.deadline
    if _state.error is not None:
        if is_due:
            raise_postponed()
        return
    try:
        _state.handler(number, frame)
    except BaseException as error:
        if is_due:
            raise
        postpone(error)


def _passes_results_on(frame: Any) -> bool:
    return frame is not None and frame.f_globals.get("__name__", "").startswith(_WRAPPERS)


def begin(token: object) -> None:
    """The core calls `end` after the token is dropped: with the wrappers' frames, if any."""
    _stand_in()
    frame: Any = sys._getframe().f_back
    if _passes_results_on(frame):
        while _passes_results_on(frame.f_back):
            frame = frame.f_back
        frame.f_locals["anygpu's token"] = token


def end() -> None:
    if _state.error is None and _handlers.getsignal(_SIGINT) is _handle:
        _handlers.signal(_SIGINT, _state.handler)


def postpone(error: BaseException) -> None:
    if _state.error is None:
        _state.error = error
    _stand_in()
    _core.look_for_interrupts_soon()
    if not _state.reminder.is_alive():
        _state.reminder = _Reminder()
        _state.reminder.start()


def raise_postponed() -> None:
    error = _state.error
    if error is None or threading.current_thread() is not threading.main_thread():
        return
    # A reminder that is on its way finds nothing due.
    _state.deadline = float("inf")
    _state.reminder.cancelled.set()
    _state.reminder.join()
    if _handlers.getsignal(_SIGINT) is _handle:
        _handlers.signal(_SIGINT, _state.handler)
    _state.error, _state.deadline = None, 0
    raise error.with_traceback(None)


def wake_at_next_error() -> None:
    """The core is about to fail a call, and leaves its interrupt as a pending call.

    Python would first handle the framework's error, so that `except KeyboardInterrupt` would miss.
    But it makes pending calls in a trace function too, and what that raises replaces the error.
    """

    def trace(*_event: object) -> None:
        sys.settrace(None)

    frame = sys._getframe().f_back
    if frame is not None and sys.gettrace() is None:  # A debugger's serves as well.
        frame.f_trace = trace
        sys.settrace(trace)
