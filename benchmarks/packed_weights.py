"""Times the products of a layer of Llama 8B with packed weights, by the device's own clock.

One row is given as a share of a copy's rate, and many rows over the time of 16-bit weights.
"""

import argparse
import os
from collections.abc import Callable
from typing import Any

os.environ["_ANYGPU_TORCH"] = "1"
os.environ.setdefault("ANYGPU_TUNE", "off")

import torch
from anygpu import _core

Tensor = Any
Layer = tuple[list[Tensor], Callable[..., Tensor]]
"""Weights, and the product of an input with them."""
# Each with the number of the result that it takes, counted back from the last.
SHAPES = [(4096, 4096, 1), (1024, 4096, 2), (1024, 4096, 3), (4096, 4096, 3)]
SHAPES += [(14336, 4096, 1), (14336, 4096, 2), (4096, 14336, 1)]
# Together they are larger than any cache.
LAYERS = 3
CALLS_TO_SETTLE = 24


def _bytes(*shape: int) -> Tensor:
    return torch.randint(256, shape, dtype=torch.uint8, device="ocl")


def _floats(*shape: int) -> Tensor:
    return torch.randn(shape, device="ocl").half() / 64


def _float16(n: int, k: int) -> Layer:
    return [_floats(n, k)], torch.nn.functional.linear


def _int8(n: int, k: int) -> Layer:
    return [_bytes(n, k).view(torch.int8).clone(), _floats(n)], torch._weight_int8pack_mm


def _int4(n: int, k: int) -> Layer:
    weights = [torch._convert_weight_to_int4pack(_bytes(n, k // 2), 8), _floats(k // 128, n, 2)]
    return weights, lambda x, packed, scales: torch._weight_int4pack_mm(x, packed, 128, scales)


def _nf4(n: int, k: int) -> Layer:
    import bitsandbytes

    packed, state = bitsandbytes.functional.quantize_4bit(_floats(n, k), quant_type="nf4")
    return [packed, state.absmax], lambda x, *_: bitsandbytes.matmul_4bit(x, packed, state)


def _q4_0(n: int, k: int) -> Layer:
    def product(x: Tensor, blocks: Tensor) -> Tensor:
        scales, pairs = blocks[:, :2].view(torch.float16), blocks[:, 2:]
        codes = torch.cat([pairs & 15, pairs >> 4], 1).to(torch.int8) - 8
        return x @ (scales * codes).view(n, k).T

    count = n * k // 32
    return [torch.cat([_floats(count, 1).view(torch.uint8), _bytes(count, 16)], 1)], product


FORMATS = {"float16": _float16, "int8": _int8, "int4": _int4, "nf4": _nf4, "q4_0": _q4_0}


def prepare(kind: str, rows: int, shrink: int = 1) -> tuple[Callable[[], Any], int]:
    """A call that gives its launches, and the bytes of the weights."""
    layers, x = [], _floats(rows, 4096 // shrink)
    for n, k, back in SHAPES * LAYERS:
        layers.append((back, *FORMATS[kind](n // shrink, k // shrink)))
        torch.ocl.synchronize()

    def call() -> Any:
        _core.take_timed_launches()
        results = [x]
        for back, weights, product in layers:
            results.append(product(results[-back], *weights))
        torch.ocl.synchronize()
        return _core.take_timed_launches()

    for _ in range(CALLS_TO_SETTLE // shrink):
        call()
    return call, sum(one.nbytes for _, weights, _ in layers for one in weights)


def seconds_of(call: Callable[[], Any]) -> float:
    return float(
        min(sum(one["end_ns"] - one["start_ns"] for one in call()) for _ in range(5)) / 1e9
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(FORMATS))
    parser.add_argument("--rows", type=int, default=512)
    parser.add_argument("--shrink", type=int, default=1, help="divides the sizes, to rehearse")
    options = parser.parse_args()
    name = torch.ocl.get_device_name()
    _core.take_times()
    copy_rate = _core.ceilings()["bytes_per_second"]
    print(f"On {name}, where a copy moves {copy_rate / 1e9:.0f} GB/s.\n")
    print(f"| Weights | One row, us | Of a copy's rate | {options.rows} rows, us | Over float16 |")
    print("|---|---|---|---|---|")
    times: dict[str, float] = {}
    for kind in dict.fromkeys(["float16", *options.formats]):
        call, size = prepare(kind, 1, options.shrink)
        one = seconds_of(call)
        times[kind] = many = seconds_of(prepare(kind, options.rows, options.shrink)[0])
        cells = [kind, f"{1e6 * one / LAYERS:.0f}", f"{size / one / copy_rate:.0%}"]
        cells += [f"{1e6 * many / LAYERS:.0f}", f"{many / times['float16']:.2f}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
