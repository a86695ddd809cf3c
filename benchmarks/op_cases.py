"""Large cases of PyTorch's OpInfo entries. Each is a sample whose tensors are repeated."""

import math
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

Tensor = Any
ENTRIES = {op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes("cuda")}
# Which dimensions of a tensor grow, given the shape of the sample's first tensor.
_GROWING: dict[str, Callable[[Any, Any], list[int]]] = {
    "even": lambda shape, _: [dim for dim, size in enumerate(shape) if size > 1],
    "spatial": lambda shape, first: [*range(2, len(shape))] if shape[:2] == first[:2] else [],
    "long_row": lambda shape, first: [len(shape) - 1] if shape[-1:] == first[-1:] else [],
    "many_rows": lambda shape, first: [0] if shape[:1] == first[:1] else [],
}
SHAPES = [*_GROWING, "transposed", "equal_indices"]
_FACTORING = re.compile(r"linalg\..*|cholesky.*|lu.*|.*qr.*|svd|pinverse|logdet|triangular_solve")
_MOST_SAMPLES = 40
_FACTORS = 65521


def tensors_in(values: Any) -> list[Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


@dataclass(frozen=True)
class Case:
    entry: Any
    given: Any
    options: dict[str, Any]

    def to(self, device: str, requires_grad: bool) -> "Case":
        def moved(x: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return device if isinstance(x, str) and x == "cpu" else x
            return x.detach().to(device).requires_grad_(requires_grad and x.requires_grad)

        return Case(self.entry, *tree_map(moved, (self.given, self.options)))

    def inputs(self) -> list[Tensor]:
        return tensors_in((self.given, self.options))

    def run(self) -> list[Tensor]:
        """The results, and the gradients of those inputs that require them."""
        results = tensors_in(self.entry(*self.given, **self.options))
        outputs = [y for y in results if y.requires_grad]
        if outputs:
            leaves, slopes = (
                [x for x in self.inputs() if x.requires_grad],
                [y.detach() for y in outputs],
            )
            results += tensors_in(torch.autograd.grad(outputs, leaves, slopes, allow_unused=True))
        return [y.detach() for y in results]

    def elements(self) -> int:
        with torch.no_grad():
            return int(max(x.numel() for x in self.inputs() + self.run()))


def _grown(case: Case, shape: str, factor: int, spreads_indices: bool) -> Case:
    first, rule = case.inputs()[0].shape, _GROWING.get(shape, _GROWING["even"])

    def grow(x: Any) -> Any:
        if not isinstance(x, torch.Tensor) or not x.dim() or not (dims := rule(x.shape, first)):
            return x
        y = x.detach().repeat([factor if dim in dims else 1 for dim in range(x.dim())])
        if y.is_floating_point() and _FACTORING.fullmatch(case.entry.name) and y.dim() > 1:
            y = torch.randn_like(y) / math.sqrt(max(y.shape[-2:]))
            y = (y + y.mT) / 2 + 3 * torch.eye(y.shape[-1]) if y.shape[-1] == y.shape[-2] else y
        elif y.is_floating_point():
            # Drawing each factor would take longer than all else.
            factors = 1 - 0.1 * torch.rand(min(_FACTORS, y.numel()))
            for part in y.view(-1).split(_FACTORS):
                part.mul_(factors[: len(part)])
        elif y.dtype == torch.int64 and shape == "equal_indices":
            y = torch.zeros_like(y)
        elif y.dtype == torch.int64 and spreads_indices:
            y = y * factor + torch.randint_like(y, factor)
        if shape == "transposed" and y.dim() > 1:
            y = y.mT.contiguous().mT
        return y.requires_grad_(x.requires_grad)

    return Case(case.entry, *tree_map(grow, (case.given, case.options)))


def _samples(entry: Any) -> Iterator[Case]:
    """Those with the most elements first, and of those the first."""
    drawn = entry.sample_inputs("cpu", torch.float32, requires_grad=entry.supports_autograd)
    cases = [
        Case(entry, (one.input, *one.args), one.kwargs)
        for one, _ in zip(drawn, range(_MOST_SAMPLES), strict=False)
    ]
    usable = [
        case
        for case in cases
        if case.inputs() and case.inputs()[0].dim()
        and all(x.layout == torch.strided and x.numel() for x in case.inputs())
    ]  # fmt: skip
    yield from sorted(usable, key=lambda case: -sum(x.numel() for x in case.inputs()))


def _factor_for(case: Case, shape: str, spreads_indices: bool, elements: int) -> int | None:
    """From two small sizes. A result that grows faster than the inputs shows only in the later."""
    with warnings.catch_warnings(action="ignore"):
        factor = 4
        small, large = (_grown(case, shape, n, spreads_indices).elements() for n in (2, 4))
        while small < large < elements // 256:
            factor *= 2
            small, large = large, _grown(case, shape, factor, spreads_indices).elements()
    power = round(math.log2(large / small))
    return max(round(factor * (elements / large) ** (1 / power)), 1) if power else None


def large_case(name: str, shape: str, elements: int) -> Case | None:
    """Its largest tensor has about so many elements. None if the CPU takes no sample so grown."""
    torch.manual_seed(0)
    for case in _samples(ENTRIES[name]):
        if shape == "equal_indices" and not any(
            x.dtype == torch.int64 and x.dim() for x in case.inputs()
        ):
            continue
        for spreads_indices in (True, False):
            try:
                factor = _factor_for(case, shape, spreads_indices, elements)
            except (RuntimeError, IndexError, ValueError, AssertionError):
                continue
            if factor:
                return _grown(case, shape, factor, spreads_indices)
    return None
