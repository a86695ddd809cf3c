"""Calls of an op, remembered by their signature, so that each is worked out only once."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from anygpu import _core
from anygpu._torch import generators, hooks
from anygpu._torch.tensors import DEVICE, DTYPES, covers, layout_of, map_values, tensor_on

_MOST_SIGNATURES = 2048
_Tensor = torch.Tensor
Call = _core.Call
# DLPack's, by the first letter of our names.
_TYPE_CODES = {"s": 0, "u": 1, "f": 2, "b": 4, "c": 5, "p": 6}


@dataclass(frozen=True, slots=True)
class Made:
    """A result. Its cell is counted among the call's, and then among the new ones."""

    cell: int
    layout: tuple[Any, Any, Any, int]


@dataclass(frozen=True, slots=True)
class Given:
    """A result that is one of the call's tensors."""

    number: int


class Entry:
    """`results` are the op's, with Made and Given for tensors; `sizes` those of new cells."""

    def __init__(self, recipe: _core.Recipe, results: Any, first: int, sizes: list[int]) -> None:
        self._recipe = recipe
        blanks = [_core.Blank(_TYPE_CODES["u"], 8, [size], [1]) for size in sizes]
        taken: set[int] = set()

        def choose(one: Any) -> Any:
            """A result that is all of a new cell is made with the cell. Others view it."""
            if type(one) is not Made or one.cell < first or one.cell in taken:
                return one
            dtype, shape, strides, _ = one.layout
            if (
                dtype not in DTYPES
                or DTYPES[dtype].startswith("f8")
                or not covers(one.layout, sizes[one.cell - first])
            ):
                return one
            taken.add(one.cell)
            blanks[one.cell - first] = _core.Blank(
                _TYPE_CODES[DTYPES[dtype][0]], 8 * dtype.itemsize, shape, strides
            )
            return Given(one.cell)

        self._results, self._blanks = map_values(choose, results), tuple(blanks)
        self._is_flat = type(results) is tuple and all(type(one) is Given for one in self._results)

    def run(self, call: Call) -> Any:
        tensors, results = call.tensors + call.apply(self._recipe, self._blanks), self._results
        if type(results) is Given:
            return tensors[results.number]
        if self._is_flat:
            return tuple([tensors[one.number] for one in results])

        def build(one: Any) -> Any:
            if type(one) is Made:
                return tensor_on(tensors[one.cell].untyped_storage(), *one.layout)
            return tensors[one.number] if type(one) is Given else one

        return map_values(build, results)


Arguments = tuple[Any, ...]
Options = dict[str, Any]


def _is_pytorchs(error: BaseException) -> bool:
    """Whether one of PyTorch's checks of its arguments raised it, as it would on the CPU."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals is vars(torch)


class ProductSettings:
    """The settings that decide how precise a matrix product is."""

    readings = 0
    """Tells a function that is being written down whether it has a product in it."""

    @classmethod
    def read(cls) -> tuple[str, bool, Any]:
        cls.readings += 1
        return hooks.matmul_precision(), hooks.allows_fp16_sums(), torch.get_default_dtype()


class Kernel:
    """Subclasses say how a new signature is worked out."""

    def __init__(self, op: Any = None) -> None:
        self.op = op
        self.arguments = list(hooks.schema(op).arguments) if op else []
        takes_number = ("Tensor", "number", "float", "Optional[number]")
        numeric = [(n, a.name) for n, a in enumerate(self.arguments) if str(a.type) in takes_number]
        self._numeric = frozenset(word for pair in numeric for word in pair)
        self._entries: dict[Any, Entry | None] = {}
        self.setting: Callable[[], Any] = torch.get_default_dtype
        """Gives what else the op depends on."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        call = Call(arguments, options, self._numeric)
        if not call.is_plain:
            return self.with_plain_arguments(arguments, options)
        key = call.key, self.setting()
        entry = self._entries.get(key) or self._entries.get((key, repr(call.numbers)))
        if entry is not None:
            return entry.run(call)

        def remember(entry: Entry, depends_on_numbers: bool) -> None:
            if len(self._entries) >= _MOST_SIGNATURES:
                self._entries.clear()
            self._entries[(key, repr(call.numbers)) if depends_on_numbers else key] = entry

        try:
            return self.work_out(call, arguments, options, remember)
        except TypeError as error:
            if _is_pytorchs(error):
                raise
            # An operator takes a TypeError for "try the other operand", and `==` then gives False.
            raise RuntimeError(f"{self.op or 'a compiled graph'}: {error}") from error

    def work_out(
        self,
        call: Call,
        arguments: Arguments,
        options: Options,
        remember: Callable[[Entry, bool], None],
    ) -> Any:
        raise NotImplementedError

    def otherwise(self, arguments: Arguments, options: Options) -> Any:
        """The op on arguments that no recipe can take."""
        raise NotImplementedError

    def with_plain_arguments(self, arguments: Arguments, options: Options) -> Any:
        if self.op is None:
            return self.otherwise(arguments, options)
        if options.get("generator") is not None:
            return self._with_generator(arguments, options)
        formals = {formal.name: formal for formal in self.arguments}
        named = dict(zip(formals, arguments, strict=False)) | options
        if any(isinstance(value, torch.Generator) for value in arguments):
            return self._with_generator((), named)
        if any(type(v) is complex and str(formals[n].type) != "Tensor" for n, v in named.items()):
            return self.otherwise(arguments, options)
        plain = {name: map_values(self._plain, value) for name, value in named.items()}
        for name, value in named.items():
            if formals[name].is_write and isinstance(value, _Tensor) and plain[name] is not value:
                raise self._misplaced(value)
        given = list(plain.values())[: len(arguments)]
        return self(*given, **{name: plain[name] for name in options})

    def _with_generator(self, arguments: Arguments, options: Options) -> Any:
        with generators.drawing_from(options["generator"]):
            if not arguments:
                positional = [
                    a.name for a in self.arguments if not a.kwarg_only and a.name in options
                ]
                options = options | {"generator": None}
                return self(*map(options.pop, positional), **options)
            return self(*arguments, **options | {"generator": None})

    def _misplaced(self, tensor: Any) -> RuntimeError:
        return RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{DEVICE} and {tensor.device}! (in {self.op.name()})"
        )

    def _plain(self, value: Any) -> Any:
        if type(value) is complex:
            return torch.tensor(value, dtype=torch.complex64, device="cpu").to(DEVICE)
        if not isinstance(value, _Tensor):
            return value
        if value.device != DEVICE:
            if value.dim() > 0 or value.device.type != "cpu":
                raise self._misplaced(value)
            if value.is_complex():
                return value.to(DEVICE)
            return torch.scalar_tensor(value.item(), dtype=value.dtype, device=DEVICE)
        if not hasattr(value.untyped_storage(), "cell"):
            raise RuntimeError("a tensor on 'ocl' cannot be made from an address")
        return resolved(value)


def resolved(tensor: Any) -> Any:
    """With a pending conjugation or negation carried out."""
    if not tensor.is_conj() and not tensor.is_neg():
        return tensor
    plain = tensor_on(tensor.untyped_storage(), *layout_of(tensor))
    plain = plain.conj_physical() if tensor.is_conj() else plain
    return -plain if tensor.is_neg() else plain
