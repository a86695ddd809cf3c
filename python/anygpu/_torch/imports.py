"""PyTorch imports SymPy and Dynamo in the middle of an op, if that needs them. Ctrl-C in such an
import would leave them broken for good, and importing them ahead takes seconds."""

import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any


class _Handler:
    def __init__(self, theirs: Callable[..., Any]) -> None:
        self.theirs = theirs
        self.put_off: list[tuple[Any, ...]] = []

    def __call__(self, number: int, frame: Any) -> None:
        files = (one.f_code.co_filename for one, _ in traceback.walk_stack(frame))
        if "<frozen importlib._bootstrap>" in files:
            self.put_off.append((number, frame))
        else:
            self.theirs(number, frame)


def keeping_them_whole(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the function. A Ctrl-C that comes in an import waits until it returns."""
    if "torch._dynamo" in sys.modules or threading.current_thread() is not threading.main_thread():
        return function(*arguments)
    theirs = signal.getsignal(signal.SIGINT)
    if not callable(theirs) or isinstance(theirs, _Handler):
        return function(*arguments)
    ours = _Handler(theirs)
    try:
        signal.signal(signal.SIGINT, ours)
        return function(*arguments)
    finally:
        if signal.getsignal(signal.SIGINT) is ours:
            signal.signal(signal.SIGINT, theirs)
        if ours.put_off:
            theirs(*ours.put_off[0])
