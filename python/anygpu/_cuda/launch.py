"""Turns a call's arguments into the arrays of a custom op, and writes its results back."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from anygpu._custom import DTYPES, CustomOp


class Parameter(NamedTuple):
    """Of a pointer, the type is that of its elements. A struct has no `dtype`."""

    name: str
    dtype: str
    size: int
    alignment: int
    is_pointer: bool
    is_const: bool
    is_loaded: bool
    is_stored: bool


class Code(NamedTuple):
    name: str
    steps: str
    parameters: tuple[Parameter, ...]
    backward: "Code | None" = None


@dataclass(frozen=True)
class Launch:
    code: Code
    geometry: tuple[int, ...]  # The grid, the block and the bytes of shared memory.
    places: tuple[tuple[int, int], ...]  # Each parameter's array, or -1, and its offset there.

    def written(self) -> list[int]:
        pairs = zip(self.code.parameters, self.places, strict=True)
        return sorted({array for one, (array, _) in pairs if one.is_stored and array >= 0})

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        """All arrays as they are afterwards. The op takes those that it writes first."""
        written = self.written()
        order = [*written, *(i for i in range(len(arrays)) if i not in written)]
        places = tuple((order.index(i) if i >= 0 else i, offset) for i, offset in self.places)
        words = (self.code.name, *self.geometry, len(written), *(n for p in places for n in p))
        op = _Op("cuda", self.code.steps, " ".join(map(str, words)), replace(self, places=places))
        made = op(*(arrays[i] for i in order)) if written else ()
        results = dict(zip(written, made, strict=True))
        return [results.get(i, array) for i, array in enumerate(arrays)]


def _is_float(parameter: Parameter, array: Any) -> bool:
    return parameter.is_pointer and ("f" in parameter.dtype or "float" in str(array.dtype))


@dataclass(frozen=True, repr=False)
class _Op(CustomOp):
    launch: Any = None

    def gradient(self, wanted: tuple[bool, ...]) -> Callable[..., Sequence[Any]]:
        forward, written, backward = self.launch, self.launch.written(), self.launch.code.backward
        if backward is None:
            raise NotImplementedError(f"the kernel {forward.code.name} has no backward kernel")

        def gradients(*given: Any) -> list[Any]:
            arrays, backs = list(given[: len(wanted)]), given[len(wanted) :]
            sources = [array for array, _ in forward.places]
            pairs = zip(forward.code.parameters, sources, strict=True)
            floats = [i for one, i in pairs if i >= 0 and _is_float(one, arrays[i])]
            outputs = [i for i in floats if i in written]
            inputs = [i for i in floats if i not in written]
            if any(is_so and i not in inputs for i, is_so in enumerate(wanted)):
                raise NotImplementedError(
                    "a backward kernel gives gradients only of arrays that are just read"
                )
            if len(backward.parameters) != len(sources) + (more := len(floats)):
                raise TypeError(f"{backward.name} needs {more} more parameters than its kernel")
            if any(backward.parameters[n].is_loaded for n, i in enumerate(sources) if i in written):
                arrays = forward(arrays)
            xp = sys.modules["torch" if hasattr(backs[0], "new_zeros") else "jax.numpy"]
            arrays += [backs[sorted(outputs).index(i)] for i in outputs]
            arrays += [xp.zeros_like(arrays[i]) for i in inputs]
            places = (*forward.places, *((i, 0) for i in range(len(wanted), len(arrays))))
            found = Launch(backward, forward.geometry, places)(arrays)[len(wanted) + len(outputs) :]
            return [found[inputs.index(i)] for i, is_so in enumerate(wanted) if is_so]

        return gradients


def _bytes_of(parameter: Parameter, value: Any) -> bytes:
    """A number is converted to the parameter's type, as in a call in C."""
    value = getattr(value, "value", value)  # Of ctypes.
    number = np.asarray(value.item() if hasattr(value, "is_cuda") else value)
    if parameter.dtype and number.size == 1 and np.can_cast(number.dtype, np.float64):
        dtype = DTYPES[parameter.dtype]
        if dtype == "bfloat16":  # NumPy lacks it.
            bits = int(number.astype(np.float32).view(np.uint32).item())
            return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to_bytes(2, "little")
        return bytes(number.astype(dtype).tobytes())
    size = parameter.size
    if parameter.dtype or number.nbytes != size or number.dtype.hasobject:
        raise TypeError(f"{parameter.name} takes one value of {size} bytes, not {value!r}")
    return bytes(number.tobytes())


def _check(parameter: Parameter, array: Any) -> None:
    name, dtype = parameter.name, parameter.dtype
    if not hasattr(array, "dtype") or isinstance(array, np.generic):
        raise TypeError(f"{name} is a pointer, and takes an array or None, not {array!r}")
    size = array.dtype.itemsize // (2 if "complex" in str(array.dtype) else 1)
    if dtype and 1 not in (size, parameter.size) and size != parameter.size:
        raise TypeError(f"{name} points to {DTYPES[dtype]}, and its array has {array.dtype}")
    if isinstance(array, np.ndarray) and not (array.flags.forc and array.dtype.isnative):
        raise ValueError(f"the array for {name} must be contiguous, in the usual byte order")


def _merge_overlaps(arrays: list[Any], places: list[tuple[int, int]], hosts: list[int]) -> None:
    """NumPy arrays that overlap become one."""
    start = {i: arrays[i].ctypes.data for i in hosts}
    groups: list[list[int]] = []
    for i in sorted(hosts, key=start.__getitem__):
        if not groups or start[i] >= max(start[j] + arrays[j].nbytes for j in groups[-1]):
            groups.append([])
        groups[-1].append(i)
    for group in groups:
        first = start[group[0]] - (start[group[0]] % 16 if group[1:] else 0)
        whole = np.zeros(max(start[i] + arrays[i].nbytes for i in group) - first, np.uint8)
        for i in group:
            whole[start[i] - first :][: arrays[i].nbytes] = arrays[i].ravel("K").view(np.uint8)
            places[i] = group[0], start[i] - first
        arrays[group[0]] = whole


def launch(code: Code, geometry: tuple[int, ...], arguments: Sequence[Any]) -> list[Any]:
    """Returns the arguments as they are afterwards."""
    if len(arguments) != len(code.parameters):
        raise TypeError(f"{code.name} takes {len(code.parameters)} arguments, not {len(arguments)}")
    variable = getattr(sys.modules.get("keras"), "Variable", ())
    jax_array = getattr(sys.modules.get("jax"), "Array", ())
    given = [x.value if isinstance(x, variable) else x for x in arguments]
    arrays, places, numbers = [*given], [(i, 0) for i in range(len(given))], b""
    for i, (parameter, value) in enumerate(zip(code.parameters, given, strict=True)):
        address, is_number = getattr(value, "value", value), not parameter.is_pointer
        if is_number and isinstance(value, jax_array) and parameter.dtype and value.size == 1:
            arrays[i] = value.astype(DTYPES[parameter.dtype])
            _check(parameter, arrays[i])
        elif is_number:  # These are one array, so that one program serves all values.
            places[i] = len(given), len(numbers)
            numbers += _bytes_of(parameter, value).ljust(-(-parameter.size // 16) * 16, b"\0")
        elif isinstance(address, int | np.integer | None) and not address:
            places[i] = -1, 0
        elif isinstance(address, int | np.integer) and "torch" in sys.modules:
            arrays[i] = int(address)
        else:
            _check(parameter, value)
    pointers = [i for i, one in enumerate(code.parameters) if one.is_pointer and places[i][0] >= 0]
    hosts = [i for i in pointers if isinstance(arrays[i], np.ndarray)]
    others = [i for i in pointers if i not in hosts]
    _merge_overlaps(arrays, places, hosts)
    write_back = None
    if any(not isinstance(arrays[i], jax_array) for i in others):
        from anygpu._torch.raw_storages import lay_out

        write_back = lay_out(code, arrays, places, others)
    for i in pointers:
        if places[i][1] % code.parameters[i].alignment:
            raise ValueError(f"the array for {code.parameters[i].name} is not aligned for its type")
    arrays.append(np.frombuffer(numbers, np.uint32).copy())
    used = sorted({array for array, _ in places} - {-1})
    ready = Launch(code, geometry, tuple((used.index(i) if i >= 0 else i, at) for i, at in places))
    results = dict(zip(used, ready([arrays[i] for i in used]), strict=True))
    for i in (i for i in pointers if code.parameters[i].is_stored):
        result, offset, name = results[places[i][0]], places[i][1], code.parameters[i].name
        if i in hosts and isinstance(result, np.ndarray):
            given[i].ravel("K").view(np.uint8)[:] = result[offset:][: given[i].nbytes]
        elif i in hosts:
            raise TypeError(f"{name} is written, so it must be on the device too")
        elif write_back:
            write_back(i, result)
        else:
            given[i] = result
    return given
