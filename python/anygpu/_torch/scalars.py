"""Python numbers that an op's type cannot hold. Whether one wraps, saturates or is refused differs
from op to op and between versions of PyTorch, so its own check decides, on tiny stand-ins."""

import functools
import math
from typing import Any

import torch

from anygpu._torch import hooks
from anygpu._torch.tensors import map_values, tensors_in

_NUMBERS = ("Tensor", "number", "Optional[number]")


@functools.cache
def float8_saturates() -> bool:
    """Older versions give NaN beyond the range of float8_e4m3fn."""
    return math.isfinite(torch.tensor(1e3, device="cpu").to(torch.float8_e4m3fn).item())


def _fits(number: float, dtype: Any) -> bool:
    if dtype == torch.bool:
        return True
    if dtype.is_floating_point or dtype.is_complex:
        is_special = not math.isfinite(number) and dtype.itemsize > 1
        return bool(is_special or abs(number) <= torch.finfo(dtype).max)
    return bool(torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max)


def _stand_in(name: str, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.zeros([min(n, 2) for n in value.shape], dtype=value.dtype, device="cpu")
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return min(value, 2) if name in ("size", "steps") else value


def _error_on_the_cpu(op: Any, named: dict[str, Any], positional: int) -> Exception | None:
    small = {n: map_values(functools.partial(_stand_in, n), v) for n, v in named.items()}
    try:
        op(*[small.pop(name) for name in list(small)[:positional]], **small)
    except (RuntimeError, IndexError, ValueError, OverflowError) as error:
        return error
    return None


def refuse_misfits(op: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    """Raises what the CPU would for the numbers among the arguments."""
    kinds = {formal.name: str(formal.type) for formal in hooks.schema(op).arguments}
    named, positional = dict(zip(kinds, arguments, strict=False)) | options, len(arguments)
    numbers = [n for n, v in named.items() if type(v) in (int, float) and kinds[n] in _NUMBERS]
    if not numbers or op.overloadpacket is torch.ops.aten.arange:  # Its numbers are its size.
        return
    dtypes = {x.dtype for x in tensors_in(named)} or {torch.get_default_dtype()}
    dtypes = {named["dtype"]} if named.get("dtype") is not None else dtypes
    misfits = [name for name in numbers if not all(_fits(named[name], one) for one in dtypes)]
    if not misfits:
        return
    error = _error_on_the_cpu(op, named, positional)
    # The stand-ins themselves may be what it objects to.
    harmless = named | {name: type(named[name])(1) for name in misfits}
    if error is not None and _error_on_the_cpu(op, harmless, positional) is None:
        raise error
