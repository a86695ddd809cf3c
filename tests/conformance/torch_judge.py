"""Holds what PyTorch computes on our device against what it computes on the CPU.

A case fails with the worst of its verdicts, which scripts/conformance counts apart: "silently
wrong", "did not raise", "raised", and "agrees, but through the host"."""

import math
import os
import random
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from anygpu._torch import fallback
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = "ocl"
MOST_INPUTS = int(os.environ.get("CONFORMANCE_INPUTS", "0")) or None
FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
POISONS = [math.inf, -math.inf, math.nan]
# An element may be off by the first share of itself, plus the second of the largest. For 16-bit
# types that is two steps of the type, and half a step.
TOLERANCES = {
    torch.float64: (1e-8, 1e-9),
    torch.float32: (1e-4, 1e-5),
    torch.float16: (2**-9, 2**-11),
    torch.bfloat16: (2**-6, 2**-8),
}


def type_name(dtype):
    return str(dtype).removeprefix("torch.")


def chance_for(*names):
    """Seeds PyTorch too. A case draws the same whichever cases ran before it."""
    seed = zlib.crc32(repr((names, os.environ.get("CONFORMANCE_SEED"))).encode())
    torch.manual_seed(seed)
    return random.Random(seed)


def some_of(items, chance, kind=lambda item: 0):
    """At most MOST_INPUTS, and of each kind in turn."""
    taken, ranked = {}, []
    for item in chance.sample(items, len(items)):
        its_kind = kind(item)
        taken[its_kind] = taken.get(its_kind, 0) + 1
        ranked.append((taken[its_kind], item))
    return [item for _, item in sorted(ranked, key=lambda pair: pair[0])[:MOST_INPUTS]]


def tensors_in(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


@dataclass(frozen=True)
class Place:
    """Where a trial runs. The wide one computes in float64, on the same numbers."""

    device: str
    is_wide: bool = False

    def __call__(self, tree):
        """Copies, with the tensors' strides and offsets. Those that shared a storage still do."""
        storages, copies = {}, {}

        def copy(x):
            if x.layout != torch.strided or x.is_quantized:
                return x.detach().to(self.device)
            storage = x.untyped_storage()
            if (key := (storage.data_ptr(), x.dtype)) not in storages or not storage.nbytes():
                whole = torch.empty(0, dtype=x.dtype).set_(storage)
                storages[key] = whole.to(self.device, self.dtype(x.dtype), copy=True)
            view = storages[key].as_strided(x.shape, x.stride(), x.storage_offset())
            return (view.conj() if x.is_conj() else view).detach()

        def move(value):
            if isinstance(value, torch.Tensor):
                if id(value) not in copies:
                    copies[id(value)] = copy(value).requires_grad_(value.requires_grad)
                return copies[id(value)]
            is_device = isinstance(value, str | torch.device) and str(value) == "cpu"
            return self.device if is_device else value

        return tree_map(move, tree)

    def dtype(self, dtype):
        if self.is_wide and dtype in (*FLOATS, torch.complex64):
            return torch.promote_types(dtype, torch.float64)
        return dtype


@dataclass
class Trial:
    label: str
    run: Callable[[Place], object]
    is_drawn: bool = False
    """Its numbers are random or unset, so only shapes and types count."""
    is_elementwise: bool = False
    """A large element excuses nothing in the others."""
    is_poisoned: bool = False
    """An infinity or a NaN was put in, and the results count that the CPU keeps finite."""
    dtype: torch.dtype | None = None
    """What it computes in, if that may be narrower than its results."""


def gradients(results, inputs, dtype, spoil=lambda backs: backs):
    """For seeded gradients of the results, which `dtype` holds exactly."""
    results = [x for x in tensors_in(results) if x.requires_grad]
    inputs = [x for x in tensors_in(inputs) if x.requires_grad]
    if not results or not inputs:
        return []
    generator = torch.Generator().manual_seed(1)
    backs = [
        torch.randn(x.shape, dtype=torch.complex64, generator=generator)
        if x.is_complex()
        else torch.randn(x.shape, generator=generator).to(dtype)
        for x in results
    ]
    backs = [back.to(x.dtype).to(x.device) for back, x in zip(spoil(backs), results, strict=True)]
    return torch.autograd.grad(results, inputs, backs, materialize_grads=True)


def _numbers(x):
    x = x.detach().cpu()
    x = x if x.layout == torch.strided else x.to_dense()
    if x.is_complex():
        return torch.view_as_real(x.resolve_conj().to(torch.complex128))
    return x.double() if x.is_floating_point() else x


def _near(ours, theirs, dtype, trial):
    if dtype.to_real() not in TOLERANCES:
        return (ours == theirs) | (ours.isnan() & theirs.isnan())
    relative, absolute = max(TOLERANCES[dtype.to_real()], TOLERANCES.get(trial.dtype, (0, 0)))
    largest = 1 if trial.is_elementwise else float(theirs.abs().nan_to_num(0, 0, 0).max())
    return torch.isclose(ours, theirs, relative, absolute * max(largest, 1), equal_nan=True)


def _difference(one, other, exact, trial):
    """In words, or None. `exact` gives the result in float64, or None."""
    if isinstance(other, float) and isinstance(one, float):
        one, other = (torch.tensor(x, dtype=torch.float64) for x in (one, other))
    if not isinstance(other, torch.Tensor):
        return None if one == other else f"{one!r} for {other!r}"
    if not isinstance(one, torch.Tensor) or (one.shape, one.dtype) != (other.shape, other.dtype):
        forms = [(x.dtype, *x.shape) if isinstance(x, torch.Tensor) else x for x in (one, other)]
        return f"{forms[0]} for {forms[1]}"
    if trial.is_drawn or other.numel() == 0:
        return None
    ours, theirs = _numbers(one), _numbers(other)
    is_right = _near(ours, theirs, other.dtype, trial)
    if trial.is_poisoned:
        is_right |= ~theirs.isfinite()
    if is_right.all():
        return None
    # Where the type itself is not good to the tolerance, float64 decides: we may be near to that,
    # or at most three times as far from it as the CPU is.
    if (truth := exact()) is not None and truth.shape == other.shape:
        is_right |= _near(ours, _numbers(truth.to(other.dtype)), other.dtype, trial)
        if ours.is_floating_point():
            truth = _numbers(truth)
            allowed = (theirs - truth).abs().nan_to_num(0, 0, 0)
            is_right |= (ours - truth).abs() <= 3 * (
                allowed if trial.is_elementwise else allowed.max()
            )
    if is_right.all():
        return None
    pairs = zip(ours[~is_right][:3].tolist(), theirs[~is_right][:3].tolist(), strict=True)
    shown = ", ".join(f"{a:.9g} for {b:.9g}" for a, b in pairs)
    places = (~is_right).nonzero()
    return f"{shown} ({len(places)} of {ours.numel()}, at {places[0].tolist()})"


def _differences(trial, ours, theirs):
    ours, theirs, exact = tree_leaves(ours), tree_leaves(theirs), []
    if len(ours) != len(theirs):
        return [f"{len(ours)} results for {len(theirs)}"]

    def exact_one(number):
        try:
            exact[:] = exact or tree_leaves(trial.run(Place("cpu", is_wide=True)))
        except RuntimeError:
            return None
        is_there = len(exact) == len(theirs) and isinstance(exact[number], torch.Tensor)
        return exact[number] if is_there else None

    found = (
        _difference(one, other, lambda n=number: exact_one(n), trial)
        for number, (one, other) in enumerate(zip(ours, theirs, strict=True))
    )
    return [f"result {number}: {words}" for number, words in enumerate(found) if words]


def _words(error):
    return f"{type(error).__name__}: {str(error)[:200]}"


def conclude(findings):
    for verdict, lines in findings.items():
        if lines:
            pytest.fail(f"{verdict}: {len(lines)} times: {' | '.join(lines[:4])}", pytrace=False)


def judge(*groups):
    """Each group of trials is one tape. Trials that the CPU refuses are left out."""
    wrong, raised, count = [], [], 0
    fallback.warned.clear()
    for trials in groups:
        outcomes = []
        for trial in trials:
            try:
                theirs = trial.run(Place("cpu"))
            except Exception:
                continue
            count += 1
            try:
                outcomes.append((trial, trial.run(Place(DEVICE)), theirs))
            except Exception as error:
                raised.append(f"{_words(error)} in {trial.label}")
        for trial, ours, theirs in outcomes:
            try:
                wrong += [f"{w} in {trial.label}" for w in _differences(trial, ours, theirs)[:1]]
            except RuntimeError as error:
                raised.append(f"{_words(error)} in or beside {trial.label}")
    if not count:
        pytest.skip("no sample runs on the CPU")
    conclude(
        {
            "silently wrong": wrong,
            "raised": raised,
            "agrees, but through the host": sorted(fallback.warned),
        }
    )


def judge_errors(trials):
    """What the CPU refuses must raise here too, at its line or when the result is read."""
    wrong, count = [], 0
    for trial in trials:
        try:
            trial.run(Place("cpu"))
        except Exception as error:
            expected, count = _words(error), count + 1
        else:
            continue
        try:
            for result in tensors_in(trial.run(Place(DEVICE))):
                result.cpu()
            torch.ocl.synchronize()
        except Exception:
            continue
        wrong.append(f"no {expected} in {trial.label}")
    if not count:
        pytest.skip("the CPU refuses no sample")
    conclude({"did not raise": wrong})


def with_poison(tensors, seed, poisons=POISONS):
    """Puts an infinity or a NaN into one element of the first float tensor that is not empty."""
    chance = random.Random(seed)
    for x in tensors:
        if x.is_floating_point() and x.numel() and x.layout == torch.strided:
            at = [chance.randrange(size) for size in x.shape]
            x.detach()[tuple(at)] = chance.choice(poisons)
            break
    return tensors
