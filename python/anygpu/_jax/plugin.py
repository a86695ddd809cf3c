"""JAX's entry point. All use of JAX's private interfaces is in this package."""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable
from typing import Any

import jax
from jax._src import compiler, xla_bridge
from jax._src.interpreters import mlir

from anygpu import _core
from anygpu._devices import open_device, say
from anygpu._jax import lowerings

PLATFORM = "ocl"
_OLDEST_JAX = (0, 4, 38)  # The last on PyPI for Intel Macs.
_PRIORITY = 600  # Above the vendors' plugins, whose ties JAX breaks by chance.


def _guard_compiling() -> None:
    """JAX compiles on threads of its own, which see no signals, and which a forked child lacks."""
    original = compiler.compile_or_get_cached

    def guarded(backend: Any, *arguments: Any, **options: Any) -> Any:
        if backend.platform == PLATFORM:
            _core.open_device()  # Raises in a forked child, where JAX would wait forever.
        try:
            return original(backend, *arguments, **options)
        except KeyboardInterrupt:
            _core.abandon_compiles()
            raise

    compiler.compile_or_get_cached = guarded


def _make_client(make: Callable[[], Any]) -> Any:
    # If this fails or is interrupted, JAX must start again, and not settle for those that it has.
    backends = getattr(xla_bridge, "_backends", {})
    earlier = backends.copy()
    backends.clear()
    open_device()
    importlib.import_module("anygpu._keras.weights")
    client = make()
    backends.update(earlier)
    return client


def _lacks_a_gpu() -> bool:
    """Whether nothing was chosen and there is no GPU. Says why, if so."""
    try:
        if _core.requested_device():
            return False
    except RuntimeError:
        return False  # Making the client reports the broken settings.
    try:
        _core.choose_device("")
    except RuntimeError as error:
        say(f"JAX keeps its own device, since {error}")
        return True
    return False


def initialize() -> None:
    """Registers the platform. A choice that cannot be met is an error, never a quiet CPU."""
    if os.environ.get("ANYGPU_DEVICE", "").strip().lower() == "none":
        return
    if jax.__version_info__ < _OLDEST_JAX:
        oldest = ".".join(map(str, _OLDEST_JAX))
        say(
            f"JAX keeps its own device, since it is {jax.__version__} and we need {oldest} or later"
        )
        return
    # Where the program lists its platforms, JAX opens just those.
    if not jax.config.jax_platforms and _lacks_a_gpu():
        return
    xla_bridge.register_plugin(PLATFORM, priority=_PRIORITY, c_api=_core.pjrt_api())
    registration = xla_bridge._backend_factories[PLATFORM]
    registration.factory = functools.partial(_make_client, registration.factory)
    registration.experimental = False
    lowerings.register(PLATFORM)
    # A JAX that moves any of these still works.
    with contextlib.suppress(AttributeError):
        _guard_compiling()
    with contextlib.suppress(AttributeError, ImportError):
        importlib.import_module("anygpu._jax.dlpack").register(PLATFORM)
    with contextlib.suppress(AttributeError):
        mlir._platforms_with_donation.append(PLATFORM)
