"""The state of the device's random numbers, and `torch.Generator("ocl")`."""

import contextlib
import os
from collections.abc import Iterable
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import choice, hooks
from anygpu._torch.tensors import DEVICE

_new = hooks.open_constructor(torch.Generator)


def manual_seed(seed: int) -> None:
    _core.set_random_state((int(seed) + 2**63) % 2**64 - 2**63, 0)


def seed() -> None:
    manual_seed(int.from_bytes(os.urandom(8)))


manual_seed_all, seed_all = manual_seed, seed


def initial_seed() -> int:
    return _core.random_state()[0] % 2**64


def get_rng_state(device: Any = None) -> Any:
    return torch.tensor(_core.random_state(), dtype=torch.int64, device="cpu").view(torch.uint8)


def set_rng_state(new_state: Any, device: Any = None) -> None:
    if new_state.dtype != torch.uint8 or new_state.shape != (16,):
        raise ValueError("this is no state that torch.ocl.get_rng_state() gave")
    _core.set_random_state(*new_state.cpu().clone().view(torch.int64).tolist())


def get_rng_state_all() -> list[Any]:
    """The process has one generator, whichever of the devices it chooses."""
    return [get_rng_state() for _ in range(choice.device_count())]


def set_rng_state_all(new_states: Iterable[Any]) -> None:
    for state in list(new_states)[:1]:
        set_rng_state(state)


class Generator(torch.Generator):  # type: ignore[misc]
    """Python cannot register a kind of generator, so ours is the CPU's under our device's name.
    It gives each op a seed."""

    device = DEVICE

    def clone_state(self) -> Any:
        return _new(Generator).set_state(super().get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.Generator, (DEVICE,), super().__reduce__()[2]


class _DefaultGenerator(Generator):
    """Stands for the stream that an op draws from when it is given no generator."""

    initial_seed, get_state = staticmethod(initial_seed), staticmethod(get_rng_state)

    def manual_seed(self, seed: int) -> Any:
        manual_seed(seed)
        return self

    def seed(self) -> int:
        seed()
        return initial_seed()

    def set_state(self, new_state: Any) -> Any:
        set_rng_state(new_state)
        return self


default_generators = (_new(_DefaultGenerator),)


def drawing_from(generator: Any) -> contextlib.AbstractContextManager[None]:
    """A context in which this thread's ops take their numbers from that generator."""
    if hooks.identity_of(generator) == hooks.identity_of(default_generators[0]):
        return contextlib.nullcontext()
    return _core.OwnGenerator(torch.randint(2**62, (), generator=generator, device="cpu").item())


def install() -> None:
    def new(kind: type, *given: Any, **named: Any) -> Any:
        device = given[0] if given else named.get("device")
        if (
            kind is torch.Generator
            and device is not None
            and torch.device(device).type == DEVICE.type
        ):
            return _new(Generator)
        return _new(kind, *given, **named)

    torch.Generator.__new__ = new
    manual_seed(torch.initial_seed())
