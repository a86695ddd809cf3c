"""Loads our plug-in provider into ONNX Runtime, and has its sessions take it."""

import ctypes
import functools
import importlib
import inspect
import os
import sys
from pathlib import Path
from typing import Any

from anygpu import _core
from anygpu._devices import open_device, say
from anygpu._imports import when_imported

NAME = "AnyGPUExecutionProvider"
_VENDOR = 0xA2960  # As in provider/memory.hpp.
_LIBRARIES = {"win32": "anygpu.dll", "darwin": "libanygpu.dylib"}


def provider_path() -> str:
    """The library that `onnxruntime.register_execution_provider_library` takes."""
    path = str(Path(_core.__file__).with_name(_LIBRARIES.get(sys.platform, "libanygpu.so")))
    if sys.platform == "win32":  # There it refuses letters that the system's code page lacks.
        short = ctypes.create_unicode_buffer(path, 2**15)
        ctypes.windll.kernel32.GetShortPathNameW(path, short, len(short))
        path = short.value
    return path


def _is_too_old(runtime: Any) -> bool:
    return tuple(map(int, runtime.__version__.split(".")[:2])) < (1, 23)


@functools.cache
def _device(runtime: Any) -> Any:
    open_device()
    if all(one.ep_name != NAME for one in runtime.get_ep_devices()):
        runtime.register_execution_provider_library(NAME, provider_path())
    return next(one for one in runtime.get_ep_devices() if one.ep_name == NAME)


@functools.cache
def _adapt(runtime: Any) -> None:
    """Before version 1.32, ONNX Runtime does not find a plug-in by its name."""
    create = runtime.InferenceSession._create_inference_session
    available = runtime.get_available_providers

    def create_with_ours(session: Any, providers: Any, provider_options: Any, *rest: Any) -> None:
        names = [one[0] if isinstance(one, tuple) else one for one in providers or ()]
        options = session._sess_options or runtime.SessionOptions()
        # A tool that saves the optimised model would get our nodes, which no file can hold.
        if NAME in names or (_takes_all() and not options.optimized_model_filepath):
            if not options.has_providers():
                options.add_provider_for_devices([_device(runtime)], {})
            session._sess_options, providers, provider_options = options, None, None
        create(session, providers, provider_options, *rest)

    runtime.InferenceSession._create_inference_session = create_with_ours
    runtime.get_available_providers = lambda: list(dict.fromkeys([NAME, *available()]))
    _name_our_memory(runtime)


def _name_our_memory(runtime: Any) -> None:
    """Values and bindings take the device "ocl", and under `anygpu run` other vendors' too."""
    native, bind = runtime.capi._pybind_state.OrtDevice, runtime.IOBinding.bind_output

    def is_ours(device_type: str) -> bool:
        return device_type == "ocl" or (_takes_all() and device_type in ("cuda", "dml"))

    def bind_output(
        binding: Any, name: str, device_type: str = "cpu", *rest: Any, **named: Any
    ) -> None:
        if not is_ours(device_type):
            bind(binding, name, device_type, *rest, **named)
        elif any(one is not None for one in (*rest[3:], named.get("buffer_ptr"))):
            raise ValueError("anygpu binds no address: use bind_ortvalue_output")
        else:
            binding._iobinding.bind_output(
                name, native(native.cuda(), native.default_memory(), _VENDOR, 0)
            )

    def adapt_maker(name: str) -> None:
        make = getattr(runtime.OrtValue, name)
        signature = inspect.signature(make)

        def make_ours(*given: Any, **named: Any) -> Any:
            bound = signature.bind(*given, **named)
            if is_ours(bound.arguments.get("device_type", "cpu")):
                _device(runtime)
                bound.arguments.update(device_type="gpu", device_id=0, vendor_id=_VENDOR)
            return make(*bound.args, **bound.kwargs)

        setattr(runtime.OrtValue, name, staticmethod(make_ours))

    runtime.IOBinding.bind_output = bind_output
    adapt_maker("ortvalue_from_numpy")
    adapt_maker("ortvalue_from_shape_and_type")


def _takes_all() -> bool:
    is_off = os.environ.get("ANYGPU_DEVICE", "").strip().lower() == "none"
    return bool(os.environ.get("_ANYGPU_RUN")) and not is_off


def register() -> None:
    """After this, `providers=["AnyGPUExecutionProvider"]` puts a session on the device."""
    runtime = importlib.import_module("onnxruntime")
    if _is_too_old(runtime):
        raise RuntimeError(f"anygpu needs ONNX Runtime 1.23 or later, not {runtime.__version__}")
    _device(runtime)
    _adapt(runtime)


def _take_over(runtime: Any) -> None:
    if _is_too_old(runtime):
        say(f"ONNX Runtime keeps its own providers, since {runtime.__version__} is before 1.23")
    else:
        _adapt(runtime)


if _takes_all():
    when_imported("onnxruntime", _take_over)
