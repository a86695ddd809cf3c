"""Device times in PyTorch's profilers. They watch the CPU, and we add the kernels afterwards."""

import bisect
import functools
import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.profiler import profile
from torch.autograd.profiler_util import FunctionEvent

from anygpu import _core
from anygpu._torch import hooks, startup

_DIGEST_LENGTH = len("_0123456789abcdef0123")


@dataclass(frozen=True)
class _Launch:
    """Its times are nanoseconds on the host's clock, as the profiler's are."""

    kernel: str
    op: str
    recorded: int
    start: int
    end: int


def _take_launches() -> list[_Launch]:
    timed = _core.stop_timing()
    # The device has a clock of its own, by which no kernel starts before it was queued.
    shift = max((one["queued_ns"] - one["start_ns"] for one in timed), default=0)
    return [
        _Launch(
            one["kernel"][:-_DIGEST_LENGTH],
            one["op"],
            one["recorded_ns"],
            one["start_ns"] + shift,
            one["end_ns"] + shift,
        )
        for one in timed
    ]


def _add_to_events(events: list[Any], launches: list[_Launch], origin: int) -> None:
    """A kernel counts for the innermost event that was open when its leading op was recorded."""
    on_host = [e for e in events if not (e.is_async or getattr(e, "is_python_function", False))]
    starts = [event.time_range.start for event in on_host]
    first_id = max((event.id for event in events), default=0) + 1
    for number, launch in enumerate(launches, first_id):
        recorded, start, end = (
            (t - origin) / 1000 for t in (launch.recorded, launch.start, launch.end)
        )
        earlier = (on_host[n] for n in reversed(range(bisect.bisect(starts, recorded))))
        if owner := next((event for event in earlier if event.time_range.end >= recorded), None):
            owner.append_kernel(launch.kernel, 0, end - start)
        events.append(
            FunctionEvent(
                number,
                launch.kernel,
                0,
                start,
                end,
                trace_name=launch.kernel,
                stack=[],
                input_shapes=[],
                use_device=hooks.NAME,
                device_type=torch.autograd.DeviceType.PrivateUse1,
            )
        )
    events.sort(key=lambda event: (event.time_range.start, -event.time_range.end))


def _add_to_trace(path: Any, launches: list[_Launch]) -> None:
    opened: Callable[..., Any] = open
    with opened(path, "rb") as file:
        opened = gzip.open if file.read(2) == b"\x1f\x8b" else open
    with opened(path, "rb") as file:
        trace = json.load(file)
    origin, row = trace.get("baseTimeNanoseconds", 0), {"pid": 0, "tid": 0}
    title = {"name": startup.get_device_name()}
    trace["traceEvents"] += [{"ph": "M", "name": "process_name", "args": title, **row}] + [
        {
            "ph": "X",
            "cat": "kernel",
            "name": launch.kernel,
            "ts": (launch.start - origin) / 1000,
            "dur": (launch.end - launch.start) / 1000,
            "args": {"op": launch.op, "device": 0, "stream": 0},
            **row,
        }
        for launch in launches
    ]
    with opened(path, "wt") as file:
        json.dump(trace, file)


def _around(name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a method, for the profiles of our device. The new one is given the old."""

    def replace(ours: Callable[..., Any]) -> None:
        theirs = getattr(profile, name)

        @functools.wraps(theirs)
        def method(self: Any, *given: Any, **named: Any) -> Any:
            if hasattr(self, "launches"):
                return ours(self, functools.partial(theirs, self), *given, **named)
            return theirs(self, *given, **named)

        setattr(profile, name, method)

    return replace


def install(as_cuda: bool) -> None:
    names = {hooks.NAME, "privateuseone", *(["cuda"] if as_cuda else [])}
    create, supported = profile.__init__, torch.autograd._supported_activities

    @functools.wraps(create)
    def init(self: Any, *given: Any, use_device: str | None = None, **named: Any) -> None:
        if use_device in names or (as_cuda and named.pop("use_cuda", False)):
            create(self, *given, **named | {"use_cpu": True})
            self.use_device, self.launches = hooks.NAME, []
        else:
            create(self, *given, use_device=use_device, **named)

    profile.__init__ = init

    def activities() -> Any:
        """A profile shows one device, and CUDA would come first even if it is not in use."""
        if not startup.is_initialized():
            return supported()
        kinds = torch.profiler.ProfilerActivity
        unused = set() if as_cuda or torch.cuda.is_initialized() else {kinds.CUDA}
        return supported() - unused | {kinds.PrivateUse1}

    torch.autograd._supported_activities = activities

    @_around("_start_trace")
    def start(self: Any, theirs: Callable[[], None]) -> None:
        startup.init()
        _core.start_timing()
        theirs()

    @_around("__exit__")
    def stop(self: Any, theirs: Callable[..., Any], *error: Any) -> Any:
        if not self.enabled:
            return theirs(*error)
        _core.flush()
        self.launches = _take_launches()
        return theirs(*error)

    @_around("_parse_kineto_results")
    def parse(self: Any, theirs: Callable[..., Any], result: Any, *given: Any, **named: Any) -> Any:
        events = theirs(result, *given, **named)
        _add_to_events(events, self.launches, result.trace_start_ns())
        return events

    @_around("export_chrome_trace")
    def export(self: Any, theirs: Callable[..., Any], path: Any, *given: Any, **named: Any) -> None:
        theirs(path, *given, **named)
        _add_to_trace(path, self.launches)
