"""An op's forms with `out=` and in place, made from the form that returns new tensors."""

from collections.abc import Callable
from typing import Any

import torch

from anygpu._torch import hooks
from anygpu._torch.composed import Composed
from anygpu._torch.fallback import overload_for
from anygpu._torch.refusals import refuse_out_types, refuse_overlap
from anygpu._torch.tensors import DEVICE, tensors_in

_Function = Callable[..., Any]


def outs_of(op: Any) -> list[str]:
    return [a.name for a in hooks.schema(op).arguments if a.is_out]


def into_outs(op: Any, functional: Any) -> _Function:
    names, plain = outs_of(op), functional.overloadpacket.__name__
    takes = {a.name for a in hooks.schema(functional).arguments}

    def run(*arguments: Any, **given: Any) -> Any:
        options = {name: value for name, value in given.items() if name not in names}
        outs, inputs = [given[name] for name in names], tensors_in((arguments, options))
        for out in outs:
            if out.device != DEVICE:
                raise RuntimeError(
                    f"Expected out tensor to have device {DEVICE}, but got {out.device} instead"
                )
            refuse_overlap(plain, out, [])
        if "dtype" in takes and options.get("dtype") is None:
            options["dtype"] = outs[0].dtype
        if "device" in takes:
            options["device"] = DEVICE
        outcome = overload_for(functional, arguments)(*arguments, **options)
        results = outcome if len(outs) > 1 else [outcome]
        if any(out.dtype != result.dtype for out, result in zip(outs, results, strict=True)):
            refuse_out_types(op, arguments, given, dict(zip(names, results, strict=True)))
        for out, result in zip(outs, results, strict=True):
            refuse_overlap(
                plain, out if out.shape == result.shape else out.resize_(result.shape), inputs
            )
        if len(outs) > 1 and outs[0].numel() and outs[0].is_set_to(outs[1]):
            raise ValueError(f"{plain}(): the out= tensors must not overlap.")
        for out, result in zip(outs, results, strict=True):
            _store(out, result)
        return tuple(outs) if len(outs) > 1 else outs[0]

    return run


def in_place(op: Any, functional: Any) -> _Function:
    def run(*arguments: Any, **options: Any) -> Any:
        target, *rest = arguments
        refuse_overlap(functional.overloadpacket.__name__, target, tensors_in((rest, options)))
        return _store(target, overload_for(functional, arguments)(*arguments, **options))

    return Composed(op, run)


def _store(target: Any, result: Any) -> Any:
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"result type {result.dtype} can't be cast to the desired output type {target.dtype}"
        )
    if result.shape != target.shape:
        raise RuntimeError(
            f"output with shape {list(target.shape)} doesn't match "
            f"the broadcast shape {list(result.shape)}"
        )
    return target.copy_(result)
