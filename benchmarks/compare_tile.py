"""Times ops that are written in Tile beside JAX's own, both on anygpu's device.

ANYGPU_DEVICE=gpu python benchmarks/compare_tile.py [NAME...]
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import anygpu
import jax
import jax.numpy as jnp
import numpy as np
from anygpu import _core
from jax import lax
from jax._src.lib.mlir.dialects import hlo
from timing import show, time_calls

TURNS = 3  # The two sides take turns, and the best of each counts.
CONVOLUTION = """
function (I[N, H, W, C], K[KH, KW, CI, CO], Stride, Dilation, Pad) -> (O) {
    Features = CO / (C / CI);
    OH = (H + 2 * Pad - Dilation * (KH - 1) - 1) / Stride + 1;
    OW = (W + 2 * Pad - Dilation * (KW - 1) - 1) / Stride + 1;
    O[n, y, x, g * Features + f: N, OH, OW, CO] = +(
        I[n, Stride * y + Dilation * ky - Pad, Stride * x + Dilation * kx - Pad, g * CI + c]
        * K[ky, kx, c, g * Features + f]), f < Features;
}"""
CHANNELS_FIRST = """
function (I[N, C, H, W], K[CO, C, KH, KW]) -> (O) {
    O[n, f, y, x: N, CO, H, W] = +(K[f, c, ky, kx] * I[n, c, y + ky - KH / 2, x + kx - KW / 2]);
}"""
PRODUCT = "function (A[M, K], B[K, N]) -> (C) { C[i, j: M, N] = +(A[i, k] * B[k, j]); }"
BATCHED = """
function (A[L, M, K], B[L, N, K]) -> (C) { C[b, i, j: L, M, N] = +(A[b, i, k] * B[b, j, k]); }"""
POOLING = """
function (I[N, H, W, C]) -> (O) {
    O[n, y, x, c: N, (H + 1) / 2, (W + 1) / 2, C] =
        >(I[n, 2 * y + ky - 1, 2 * x + kx - 1, c]), ky < 3, kx < 3;
}"""
RUNNING_SUM = "function (I[M, N]) -> (O) { O[m, i: M, N] = +(I[m, k]), i - k < N; }"


class Case(NamedTuple):
    ours: Callable[..., Any]
    built_in: Callable[..., Any]
    shapes: list[tuple[int, ...]]


def convolution(
    image: tuple[int, ...], weights: tuple[int, ...], stride: int, dilation: int, pad: int
) -> Case:
    op = anygpu.tile(CONVOLUTION)
    built_in = functools.partial(
        lax.conv_general_dilated,
        window_strides=(stride, stride),
        padding=[(pad, pad)] * 2,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=image[3] // weights[2],
    )
    return Case(lambda x, w: op(x, w, stride, dilation, pad), built_in, [image, weights])


def max_pool(x: Any) -> Any:
    padding = (0, 0), (1, 1), (1, 1), (0, 0)
    return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


CASES = {
    "product": Case(anygpu.tile(PRODUCT), jnp.matmul, [(1024, 1024), (1024, 1024)]),
    "batched_product": Case(anygpu.tile(BATCHED), lambda a, b: a @ b.mT, [(32, 256, 64)] * 2),
    "padded": convolution((8, 28, 28, 128), (3, 3, 128, 128), 1, 1, 1),
    "strided": convolution((8, 56, 56, 64), (3, 3, 64, 128), 2, 1, 1),
    "dilated": convolution((8, 28, 28, 64), (3, 3, 64, 64), 1, 2, 2),
    "grouped": convolution((8, 28, 28, 128), (3, 3, 32, 128), 1, 1, 1),
    "depthwise": convolution((8, 56, 56, 128), (3, 3, 1, 128), 1, 1, 1),
    "pointwise": convolution((8, 28, 28, 128), (1, 1, 128, 256), 2, 1, 0),
    "channels_first": Case(
        anygpu.tile(CHANNELS_FIRST),
        lambda x, w: lax.conv(x, w, (1, 1), "SAME"),
        [(8, 64, 28, 28), (64, 64, 3, 3)],
    ),
    "max_pool": Case(anygpu.tile(POOLING), max_pool, [(8, 112, 112, 64)]),
    "running_sum": Case(anygpu.tile(RUNNING_SUM), lambda x: jnp.cumsum(x, 1), [(16, 100_000)]),
}


def with_gradients(function: Callable[..., Any]) -> Callable[..., Any]:
    def step(*inputs: Any) -> Any:
        result, pull_back = jax.vjp(function, *inputs)
        return pull_back(result)

    return step


def kernels_of(function: Callable[..., Any], inputs: list[Any], card: str = "") -> list[str]:
    """Their names, which end in a digest of their text. Without a card, for the chosen device."""
    module = jax.jit(function).lower(*inputs).compiler_ir()
    bytecode = hlo.serialize_portable_artifact(module, "1.13.0")
    return sorted(kernel["name"] for kernel in _core.kernels_for(bytecode, card))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(CASES))
    print("| Op | Tile, ms | Built in, ms | Ratio | Same kernels |\n|---|---|---|---|---|")
    for name in parser.parse_args().names or CASES:
        *pair, shapes = CASES[name]
        inputs = [jnp.asarray(np.random.default_rng(0).random(s, "float32")) for s in shapes]
        for label, both in (name, pair), (f"{name}, with gradients", [*map(with_gradients, pair)]):
            calls = [functools.partial(jax.jit(one), *inputs) for one in both]
            times = [time_calls(call, jax.block_until_ready) for call in calls * TURNS]
            ours, theirs = (min(times[side::2], key=lambda t: t["median"]) for side in (0, 1))
            same = "yes" if kernels_of(both[0], inputs) == kernels_of(both[1], inputs) else "no"
            ratio = ours["median"] / theirs["median"]
            print(f"| {label} | {show(ours)} | {show(theirs)} | {ratio:.2f} | {same} |", flush=True)


if __name__ == "__main__":
    main()
