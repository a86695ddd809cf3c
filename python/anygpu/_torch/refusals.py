"""Calls that PyTorch's CPU refuses, and that its meta kernels let pass.

Whether a number that the type cannot hold wraps, saturates or is refused differs from op to op and
between versions, and so do the types that `out=` may have. There the CPU's own check decides, on
tiny stand-ins."""

import functools
import math
from typing import Any

import torch

from anygpu._torch import hooks
from anygpu._torch.tensors import bytes_spanned, cell_of, covers, map_values, tensors_in

_NUMBERS = ("Tensor", "number", "Optional[number]")
_UNTAGGED = ("floor_divide", "__lshift__", "__rshift__")
_NOT_POINTWISE = ("max", "min")
_MAY_REPEAT = ("fill", "zero", "masked_fill", "index_put", "_index_put_impl")
# What they write may share no element with what they read.
_MOVING = (
    "cat", "gather", "index_add", "index_copy", "index_reduce", "index_select", "kthvalue",
    "masked_select", "put", "scatter", "scatter_add", "scatter_reduce", "take",
)  # fmt: skip
_accepted_outs: set[Any] = set()


@functools.cache
def is_pointwise(name: str) -> bool:
    """Some overloads lack the tag, among them the comparisons in place."""
    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, one) for one in packet.overloads()] if packet else []
    is_tagged = any(torch.Tag.pointwise in op.tags for op in overloads)
    return name in _UNTAGGED or (name not in _NOT_POINTWISE and is_tagged)


def _fits(number: float, dtype: Any) -> bool:
    if dtype == torch.bool:
        return True
    if dtype.is_floating_point or dtype.is_complex:
        is_special = not math.isfinite(number) and dtype.itemsize > 1
        return bool(is_special or abs(number) <= torch.finfo(dtype).max)
    return bool(torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max)


def _stand_in(name: str, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        make = torch.ones if value.is_floating_point() else torch.zeros  # A weight, or an index.
        return make([min(n, 2) for n in value.shape], dtype=value.dtype, device="cpu")
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return min(value, 2) if name in ("size", "steps") else value


def _error_on_the_cpu(op: Any, named: dict[str, Any], positional: int) -> Exception | None:
    small = {n: map_values(functools.partial(_stand_in, n), v) for n, v in named.items()}
    if torch.Tag.nondeterministic_seeded in op.tags:  # The CPU's own numbers must stay undrawn.
        if "generator" not in (formal.name for formal in hooks.schema(op).arguments):
            return None
        small["generator"] = torch.Generator()
    try:
        op(*[small.pop(name) for name in list(small)[:positional]], **small)
    except (RuntimeError, IndexError, ValueError, OverflowError) as error:
        return error
    return None


def _raise_the_cpus_error(
    op: Any, named: dict[str, Any], positional: int, harmless: dict[str, Any]
) -> None:
    """Only if it has none with the `harmless` arguments, or the stand-ins may be the cause."""
    error = _error_on_the_cpu(op, named, positional)
    if error is not None and _error_on_the_cpu(op, named | harmless, positional) is None:
        raise error


@functools.cache
def _kinds_of(op: Any) -> dict[str, str]:
    return {formal.name: str(formal.type) for formal in hooks.schema(op).arguments}


def refuse_misfits(op: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    """Raises what the CPU would for the numbers among the arguments."""
    kinds = _kinds_of(op)
    named = dict(zip(kinds, arguments, strict=False)) | options
    numbers = [n for n, v in named.items() if type(v) in (int, float) and kinds[n] in _NUMBERS]
    if not numbers or op.overloadpacket is torch.ops.aten.arange:  # Its numbers are its size.
        return
    dtypes = {x.dtype for x in tensors_in(named)} or {torch.get_default_dtype()}
    dtypes = {named["dtype"]} if named.get("dtype") is not None else dtypes
    misfits = [name for name in numbers if not all(_fits(named[name], one) for one in dtypes)]
    if misfits:
        _raise_the_cpus_error(op, named, len(arguments), {n: type(named[n])(1) for n in misfits})


def refuse_out_types(
    op: Any, arguments: tuple[Any, ...], options: dict[str, Any], results: dict[str, Any]
) -> None:
    """Raises what the CPU would for outs whose types are not those of the `results`, by name."""
    key = op, *(x.dtype for x in tensors_in((arguments, options, results)))
    if key in _accepted_outs:
        return

    def empty(like: dict[str, Any]) -> dict[str, Any]:
        return {name: torch.empty(0, dtype=like[name].dtype, device="cpu") for name in results}

    names = (formal.name for formal in hooks.schema(op).arguments)
    named = dict(zip(names, arguments, strict=False)) | options | empty(options)
    _raise_the_cpus_error(op, named, len(arguments), empty(results))
    _accepted_outs.add(key)


def _dense_span(x: Any) -> tuple[int, int] | None:
    """Its bytes in the storage, if it has all between its first and its last."""
    is_dense = x.numel() and covers((x.dtype, x.shape, x.stride(), 0), x.nbytes)
    return (x.storage_offset() * x.itemsize, bytes_spanned(x)) if is_dense else None


def refuse_overlap(name: str, target: Any, others: list[Any]) -> None:
    """`others` are the tensors that the op reads, beside the target of an op in place."""
    repeats = 0 in target.stride() and any(
        n > 1 and step == 0 for n, step in zip(target.shape, target.stride(), strict=True)
    )
    if repeats and target.numel() and name not in _MAY_REPEAT:
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a "
            "single memory location. Please clone() the tensor before performing the operation."
        )
    if name not in _MOVING and name != "copy" and not is_pointwise(name):
        return
    cell = cell_of(target)
    for other in others:
        if other.device != target.device or cell_of(other) != cell:
            continue
        written, read = _dense_span(target), _dense_span(other)
        if not written or not read or written[1] <= read[0] or read[1] <= written[0]:
            continue
        if name in _MOVING or written != read or target.stride() != other.stride():
            raise RuntimeError(
                "unsupported operation: some elements of the input tensor and the written-to "
                "tensor refer to a single memory location. Please clone() the tensor before "
                "performing the operation."
            )
