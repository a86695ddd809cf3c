"""A CUDA kernel sees a tensor as a place in its storage, which `data_ptr()` names too."""

from collections.abc import Callable
from typing import Any

import torch

from anygpu import _core
from anygpu._custom import DTYPES
from anygpu._torch import cuda_graphs, hooks
from anygpu._torch.tensors import DEVICE, cell_of, is_ours, tensor_on

_PAGE = 4096  # A storage's address is a multiple of it.


def _cell_around(address: int, name: str) -> int:
    first = address - address % _PAGE
    for cell in range(first, max(first - 2**31, _core.FIRST_ADDRESS - 1), -_PAGE):
        if address < 2**63 and _core.has_cell(cell):
            if address - cell <= _core.cell_bytes(cell):
                return cell
            break
    raise ValueError(f"{name} is not the address of a tensor that is alive on {hooks.NAME!r}")


def lay_out(
    code: Any, arrays: list[Any], places: list[Any], pointers: list[int]
) -> Callable[[int, Any], Any]:
    """Puts whole storages in the place of tensors and addresses. Returns what writes one back."""
    given = list(arrays)
    tensors = [given[i] for i in pointers if not isinstance(given[i], int)]
    if any(x.is_meta for x in tensors):
        return lambda number, result: None
    if not all(map(is_ours, tensors)):
        raise ValueError(f"{code.name} takes tensors on {hooks.NAME!r} only")
    if cuda_graphs.is_capturing():
        raise RuntimeError(f"a CUDA graph cannot capture {code.name}")
    if code.backward and torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        for i in pointers:
            is_stored, shared = (
                code.parameters[i].is_stored,
                list(map(cell_of, tensors)).count(cell_of(given[i])),
            )
            if not given[i].is_contiguous() or (is_stored and shared > 1):
                raise ValueError("a gradient needs contiguous tensors, and written ones apart")
            arrays[i] = given[i].clone() if is_stored else given[i]
        return lambda number, result: given[number].copy_(result)
    cells: dict[int, int] = {}
    for i in pointers:
        one, is_address = code.parameters[i], isinstance(given[i], int)
        cell = cells[i] = _cell_around(given[i], one.name) if is_address else cell_of(given[i])
        offset = given[i] - cell if is_address else given[i].storage_offset() * given[i].itemsize
        size = _core.cell_bytes(cell) if _core.has_cell(cell) else 0
        dtype = getattr(torch, DTYPES[one.dtype or "f32"]) if is_address else given[i].dtype
        dtype = torch.uint8 if size % dtype.itemsize else dtype
        places[i] = next(j for j in cells if cells[j] == cell) if size else -1, offset
        storage = hooks.storage_at(cell, DEVICE, size)
        arrays[i] = tensor_on(storage, dtype, (size // dtype.itemsize,), (1,))
    return lambda number, result: arrays[places[number][0]].copy_(result)
