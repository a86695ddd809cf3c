"""JAX's entry point. All use of JAX's private interfaces is in this module."""

import contextlib
from typing import Any

import jax
from jax._src import xla_bridge
from jax._src.interpreters import mlir
from jax.extend.core import primitives

from anygpu import _core
from anygpu._devices import open_device, say

PLATFORM = "ocl"
_PRIORITY = 600  # Above the vendors' plugins, whose ties JAX breaks by chance.


def _make_client() -> Any:
    open_device()
    return xla_bridge.make_pjrt_c_api_client(PLATFORM)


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


def _lower_newer_operations() -> None:
    """JAX 0.12 emits an op that it cannot write in the version of StableHLO that we read."""
    if hasattr(primitives, "fmuladd_p"):
        unfused = mlir.lower_fun(lambda a, b, c: a * b + c, multiple_results=False)
        mlir.register_lowering(primitives.fmuladd_p, unfused, platform=PLATFORM)


def initialize() -> None:
    """Registers the platform. A choice that cannot be met is an error, never a quiet CPU."""
    # Where the program lists its platforms, JAX opens just those.
    if not jax.config.jax_platforms and _lacks_a_gpu():
        return
    xla_bridge.register_plugin(
        PLATFORM, priority=_PRIORITY, c_api=_core.pjrt_api(), factory=_make_client
    )
    _lower_newer_operations()
    # Without these we lose only quiet and donation, so a JAX that moves them still works.
    with contextlib.suppress(AttributeError, KeyError):
        xla_bridge._backend_factories[PLATFORM].experimental = False
    with contextlib.suppress(AttributeError):
        mlir._platforms_with_donation.append(PLATFORM)
