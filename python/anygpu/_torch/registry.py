"""Gives each ATen op its kernel, when the device is first used."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import (
    attention,
    autocast,
    compiling,
    decompositions,
    distributed,
    dlpack,
    hooks,
    layouts,
    memory,
    own_ops,
    recurrent,
    short_cut,
    storages,
    training,
    transformer,
)
from anygpu._torch.composed import Composed
from anygpu._torch.fallback import through_the_host
from anygpu._torch.kernel import Kernel
from anygpu._torch.lowered import Lowered
from anygpu._torch.tensors import is_ours, map_tensors, memory_format_of
from anygpu._torch.writing import in_place, into_outs, outs_of

aten = torch.ops.aten
_Function = Callable[..., Any]
_OPTIONS = ("dtype", "layout", "device", "pin_memory")
# PyTorch has kernels of these for any device, but its decompositions fuse better.
_BETTER_DECOMPOSED = (
    "native_layer_norm", "native_group_norm", "_native_batch_norm_legit_no_training",
    "embedding", "mv",
)  # fmt: skip
# Their kernels are said to be for any device, and call code that is only for PyTorch's own.
_ONLY_FOR_SOME_DEVICES = ("aten::mode.values", "aten::cummax.out", "aten::cummin.out")
# Their lowerings are of the op that is in place.
_ONLY_IN_PLACE = ("normal", "random")
# Their results have the memory format of their first argument, which a decomposition loses.
_KEEP_THE_FORMAT = re.compile(r"_?(upsample_|adaptive_|channel_shuffle|re(flec|plica)tion_pad)")


def _all_ops() -> dict[str, list[Any]]:
    """By name, without those that PyTorch always writes in others."""
    ops = defaultdict(list)
    for full in hooks.op_names():
        if full.startswith("aten::") and (
            not hooks.has_kernel(full, "CompositeImplicitAutograd") or hooks.has_kernel(full, "CPU")
        ):
            name, _, overload = full.removeprefix("aten::").partition(".")
            ops[name].append(getattr(getattr(aten, name), overload or "default"))
    return ops


def _has(op: Any, key: str) -> bool:
    return bool(hooks.has_kernel(op.name(), key))


def _inputs(op: Any) -> list[tuple[str, str]]:
    formals = hooks.schema(op).arguments
    return [(a.name, str(a.type)) for a in formals if not a.is_out and a.name not in _OPTIONS]


def _is_functional_form(candidate: Any, op: Any) -> bool:
    """Whether it returns what the op writes."""
    are_as_many = len(hooks.schema(candidate).returns) == len(hooks.schema(op).returns)
    return are_as_many and not outs_of(candidate) and _inputs(candidate) == _inputs(op)


def _plain_name(name: str) -> str:
    if name.startswith("__"):
        return name.replace("__i", "__")
    return name.removesuffix("_")


def _keeping_the_format(function: _Function, first: Any, /, *rest: Any, **options: Any) -> Any:
    outcome, layout = function(first, *rest, **options), memory_format_of(first)
    if layout is torch.contiguous_format:
        return outcome
    return map_tensors(lambda x: x.contiguous(memory_format=layout), outcome)


def _written_in_others(name: str, op: Any) -> _Function | None:
    function = (
        decompositions.OWN.get(op) or decompositions.OWN.get(name) or hooks.decomposition_of(op)
    )
    if function and _KEEP_THE_FORMAT.match(name):
        function = functools.partial(_keeping_the_format, function)
    return function and Composed(op, function)


def _kernels() -> dict[Any, _Function]:
    ops, direct = _all_ops(), set(_core.lowered_ops())
    kernels: dict[Any, _Function] = {}
    derived: list[tuple[Any, Any]] = []
    for name, overloads in ops.items():
        plain = _plain_name(name)
        for op in overloads:
            is_own = op in decompositions.OWN or (name in decompositions.OWN and not outs_of(op))
            is_native = op.name() in _ONLY_FOR_SOME_DEVICES or (
                _has(op, "CPU") and not _has(op, "CompositeExplicitAutograd")
            )
            if plain in direct and not outs_of(op) and name not in _ONLY_IN_PLACE:
                otherwise = _written_in_others(name, op) if name == plain else None
                kernels[op] = Lowered(
                    op, plain, otherwise or functools.partial(through_the_host, op)
                )
            elif is_own or (name in _BETTER_DECOMPOSED and not outs_of(op)):
                kernels[op] = _written_in_others(name, op) or functools.partial(
                    through_the_host, op
                )
            elif is_native and (outs_of(op) or name != plain):
                alike = (f for f in ops.get(plain, ()) if _is_functional_form(f, op))
                derived.append((op, next(alike, None)))
            elif is_native:
                kernels[op] = _written_in_others(name, op) or functools.partial(
                    through_the_host, op
                )
    for op, functional in derived:
        # A functional op for any device may be written in this very one.
        if functional is not None and functional not in kernels:
            function = _written_in_others(functional.overloadpacket.__name__, functional)
            kernels[functional] = function or functools.partial(through_the_host, functional)
        if functional is None:
            kernels[op] = _written_in_others("", op) or functools.partial(through_the_host, op)
        elif outs_of(op):
            kernels[op] = into_outs(op, functional)
        else:
            kernels[op] = in_place(op, functional)
    for op in own_ops.ALL:
        name = op.overloadpacket.__name__
        kernels[op] = Lowered(op, name, functools.partial(through_the_host, op))
    return kernels


def _wrapped(inner: dict[Any, _Function]) -> dict[Any, _Function]:
    """A wrapper that passes a call's own tensors on to the op's kernel may be skipped next time.
    So it must then do nothing else, and decide by the signature alone."""
    kernels = dict(inner)
    for op, wrap in decompositions.WRAPPERS.items():
        kernels[op] = wrap(kernels[op], kernels)
    return kernels | memory.kernels(kernels) | transformer.KERNELS


@functools.cache
def _other_kernel(op: Any) -> _Function:
    """Of an op that had none, such as those that a package defines when it is imported."""
    function = decompositions.OWN.get(op.name())
    return Composed(op, function) if function else functools.partial(through_the_host, op)


def _shallow_copy_fits(tensor: Any, other: Any) -> bool:
    """`Module.to` then changes a parameter's data in place, which keeps tied weights tied."""
    return all(
        hooks.is_plain_data(t)
        and t.layout == torch.strided
        and not (t.is_meta or t.is_nested or t.is_quantized)
        for t in (tensor, other)
    )


def register_all() -> None:
    _core.set_memory_error(torch.OutOfMemoryError)
    _core.meet_torch(torch.Tensor, type(torch.default_generator))
    _core.make_tensors_with(hooks.from_dlpack)
    kernels = _kernels()
    for op, kernel in _wrapped(kernels).items():
        hooks.implement(op, kernel)
    natives = {op: kernel.native for op, kernel in kernels.items() if isinstance(kernel, Kernel)}
    short_cut.register(natives, memory.VIEWS)
    hooks.implement_the_rest(lambda op, /, *given, **named: _other_kernel(op)(*given, **named))
    for op, function in decompositions.DIFFERENTIATED.items():
        hooks.implement(op, function, hooks.AUTOGRAD_KEY)
    for key in (hooks.KEY, hooks.AUTOGRAD_KEY):
        hooks.implement(aten._has_compatible_shallow_copy_type.default, _shallow_copy_fits, key)
    layouts.register(transformer.NESTED_KERNELS)
    attention.register()
    recurrent.register()
    autocast.register()
    distributed.register()
    storages.register()
    dlpack.register()
    hooks.print_from_the_host(
        lambda x: type(x) in (torch.Tensor, torch.nn.Parameter) and is_ours(x)
    )
    compiling.register()
    training.register()
