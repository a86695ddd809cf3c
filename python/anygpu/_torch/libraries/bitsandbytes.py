"""bitsandbytes lets a device register its kernels, and has most of them in plain PyTorch.

Its own unpacking writes the weights to memory. With ours, products read them packed."""

import functools
import importlib
from typing import Any

import torch

from anygpu._torch import hooks

Tensor = Any
_SCALES_IN_BLOCK = 256


def _look_up(packed: Tensor, *rest: Any) -> Tensor:
    from anygpu._torch.own_ops import look_up_codes

    return look_up_codes(packed.reshape(-1).view(torch.uint8), *rest)


@functools.cache
def _table(kind: str, device: Any) -> Tensor:
    with torch.inference_mode(False):
        return importlib.import_module("bitsandbytes.functional").get_4bit_type(kind, device=device)


def _unpack_8bit(packed: Tensor, scales: Tensor, table: Tensor, block: int, dtype: Any) -> Tensor:
    return _look_up(packed, 8, table, scales, block, packed.shape).to(dtype)


def _unpack_4bit(
    packed: Tensor, scales: Tensor, block: int, kind: str, shape: list[int], dtype: Any
) -> Tensor:
    return _look_up(packed, 4, _table(kind, packed.device), scales, block, shape).to(dtype)


def _times(x: Tensor, weights: Tensor, bias: Tensor = None) -> Tensor:
    """For one row, rounding the weights would only cost time."""
    dtype = torch.float32 if x.numel() == x.shape[-1] else x.dtype
    bias = None if bias is None else bias.to(dtype)
    return torch.nn.functional.linear(x.to(dtype), weights.to(dtype), bias).to(x.dtype)


def _unpack_and_multiply(
    x: Tensor, packed: Tensor, shape: list[int], scales: Tensor, table: Tensor, block: int,
    bias: Tensor = None, codes: Tensor = None, scale_table: Tensor = None, offset: Tensor = None,
) -> Tensor:  # fmt: skip
    """With `codes`, the scales are quantised themselves."""
    if codes is not None:
        scales = _look_up(codes, 8, scale_table, scales, _SCALES_IN_BLOCK, codes.shape) + offset
    return _times(x, _look_up(packed, 4, table, scales, block, shape), bias)


@functools.cache
def _as_one_recipe() -> Any:
    from anygpu._torch.composed import Composed

    return Composed(None, _unpack_and_multiply)


def _rows(
    x: Tensor, packed: Tensor, shape: list[int], scales: Tensor, block: int, kind: str,
    bias: Tensor = None, absmax_8bit: Tensor = None, absmax_code: Tensor = None,
    absmax_offset: Tensor = None,
) -> Tensor:  # fmt: skip
    rest = bias, absmax_8bit, absmax_code, absmax_offset
    return _as_one_recipe()(x, packed, shape, scales, _table(kind, x.device), block, *rest)


def adapt(module: Any) -> None:
    module.supported_torch_devices.add(hooks.NAME)
    kernels = {
        "dequantize_blockwise": _unpack_8bit,
        "dequantize_4bit": _unpack_4bit,
        "gemv_4bit": _unpack_and_multiply,
        "gemm_4bit": _rows,
        # This one is plain PyTorch too, but it is registered for the CPU alone.
        "optimizer_update_8bit_blockwise": module.cpu_ops._optimizer_update_8bit_blockwise_cpu,
    }
    for name, kernel in kernels.items():
        if hasattr(torch.ops.bitsandbytes, name):
            torch.library.register_kernel(f"bitsandbytes::{name}", hooks.NAME, kernel)
