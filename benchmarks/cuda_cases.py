"""The kernels of compare_cuda.py, with launches of sizes that fill a card."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

# The projects on GitHub, and the commits that these launches fit.
PROJECTS = {
    "karpathy/llm.c": "f1e2ace",
    "pjreddie/darknet": "f6afaab",
    "erikwijmans/Pointnet2_PyTorch": "b5ceb6d",
    "sgrauerg/polybenchGpu": "5584aaa",
    "yuhc/gpu-rodinia": "9c10d3e",
}


class Case(NamedTuple):
    files: list[str]
    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: tuple[Any, ...]
    shared_bytes: int = 0


def _normal(*shape: int) -> Any:
    return np.random.default_rng(sum(shape)).standard_normal(shape, "f")


def _positive(*shape: int) -> Any:
    return np.random.default_rng(sum(shape) + 1).random(shape, "f") + np.float32(0.1)


def _below(limit: int, *shape: int) -> Any:
    return np.random.default_rng(limit).integers(limit, size=shape, dtype="i")


def _zeros(*shape: int) -> Any:
    return np.zeros(shape, "f")


def _llm_c(shrink: int) -> Iterator[Case]:
    def case(file: str, name: str, threads: int, block: int, *rest: Any, shared: int = 0) -> Case:
        files = ["llm.c/dev/cuda/common.h", f"llm.c/dev/cuda/{file}.cu"]
        return Case(files, name, (threads // block,), (block,), rest, shared)

    rows, width = 16384 // shrink, 768
    x, y, row, column = _normal(rows, width), _zeros(rows, width), _zeros(rows), _normal(width)
    rest: tuple[Any, ...] = (y, x, rows, width)
    for name, threads in ("kernel2", 256), ("kernel3", 32), ("kernel7", 256):
        name = f"softmax_forward_{name}"
        yield case("softmax_forward", name, rows * threads, threads, *rest, shared=1024)
    for name in "softmax_forward_online_kernel2", "softmax_forward_online_kernel8":
        yield case("softmax_forward", name, rows * 32, 256, *rest)
    norm = (y, row, row, x, column, column, rows, width)
    for number, threads in (1, 1), (3, 32), (5, 256):
        name = f"layernorm_forward_kernel{number}"
        yield case("layernorm_forward", name, rows * threads, 256, *norm)
    adam = (x, x, x, x * x, np.int64(x.size), 1e-3, 0.9, 0.999, 0.1, 0.001, 1e-8, 0.1)
    yield case("adamw", "adamw_kernel2", x.size, 256, *adam)
    tables = (_zeros(5000, width), _zeros(128, width), x, _below(5000, rows))
    rest = (*tables, rows // 128, 128, width)
    yield case("encoder_backward", "encoder_backward_kernel1", x.size, 256, *rest)
    rest = (y, x, _normal(width, width), column, width, width)
    files = ["llm.c/dev/cuda/common.h", "llm.c/dev/cuda/matmul_forward.cu"]
    yield Case(files, "matmul_forward_kernel4", (rows // 128, width // 128), (16, 16), rest)


def _darknet(shrink: int) -> Iterator[Case]:
    def case(file: str, name: str, threads: int, *rest: Any) -> Case:
        files = [f"darknet/src/{file}_kernels.cu"]
        return Case(files, name, (-(-threads // 512),), (512,), rest)

    depth, side = 512 // shrink, 104
    x, each = _normal(depth, side, side), _positive(depth)
    columns, window = _normal(9, x.size), (side, side, 3, 1, 1, side, side)
    yield case("im2col", "im2col_gpu_kernel", x.size, x.size, x, *window, columns)
    yield case("col2im", "col2im_gpu_kernel", x.size, x.size, columns, *window, x)
    count, pool = x.size // 4, (side, side, depth, 2, 2, 1)
    rest: tuple[Any, ...] = (*pool, x, _zeros(count), _below(1, count))
    yield case("maxpool_layer", "forward_maxpool_layer_kernel", count, count, *rest)
    rest = (*pool, _normal(count), x, _below(3, count) + 2 * np.arange(count, dtype="i"))
    yield case("maxpool_layer", "backward_maxpool_layer_kernel", x.size, x.size, *rest)
    batch, sizes = _normal(8, x.size), (8, depth, side * side)
    yield case("blas", "fast_variance_kernel", depth * 512, batch, each, *sizes, each)
    yield case("blas", "backward_scale_kernel", depth * 512, batch, batch, *sizes, each)
    rest = (x, each, each, each, each, 1, depth, side * side, x)
    yield case("blas", "normalize_delta_kernel", x.size, x.size, *rest)
    yield case("blas", "adam_kernel", x.size, x.size, x, x, x * x, 0.9, 0.999, 1e-3, 1e-7, 5)
    rest = (np.uint64(4 * x.size), x, side, side, depth, 1, 2, 1, 1.0, _zeros(4, x.size))
    yield case("blas", "upsample_kernel", 4 * x.size, *rest)


def _pointnet(shrink: int) -> Iterator[Case]:
    def case(file: str, name: str, block: tuple[int, ...], *rest: Any) -> Case:
        files = [f"Pointnet2_PyTorch/pointnet2_ops_lib/pointnet2_ops/_ext-src/src/{file}_gpu.cu"]
        return Case(files, name, (batch,), block, (batch, *rest))

    batch, n, m, depth, near = 128 // shrink, 2048, 512, 32, 16
    points, centres = _positive(batch, n, 3), _positive(batch, m, 3)
    features, groups = _normal(batch, depth, n), _below(n, batch, m, near)
    rest: tuple[Any, ...] = (n, m, 0.1, near, centres, points, groups)
    yield case("ball_query", "query_ball_point_kernel", (512,), *rest)
    grouped, sizes = _normal(batch, depth, m, near), (depth, n, m, near)
    yield case("group_points", "group_points_kernel", (512,), *sizes, features, groups, grouped)
    rest = (*sizes, grouped, groups, features)
    yield case("group_points", "group_points_grad_kernel", (512,), *rest)
    three, coarse = _below(m, batch, n, 3), _normal(batch, depth, m)
    yield case("interpolate", "three_nn_kernel", (512,), n, m, points, centres, points, three)
    rest = (depth, m, n, coarse, three, points, features)
    yield case("interpolate", "three_interpolate_kernel", (512,), *rest)
    rest = (depth, n, m, features, three, points, coarse)
    yield case("interpolate", "three_interpolate_grad_kernel", (512,), *rest)
    rest = (n, m, points, _zeros(batch, n) + 1e10, _below(1, batch, m))
    yield case("sampling", "furthest_point_sampling_kernel<512>", (512,), *rest)


def _polybench(_shrink: int) -> Iterator[Case]:
    """Its headers fix the sizes."""

    def case(stem: str, name: str, sides: tuple[int, ...], *rest: Any) -> Case:
        block = (32, 8) if sides[1:] else (256,)
        grid = tuple(-(-side // threads) for side, threads in zip(sides, block, strict=True))
        return Case(
            [f"polybenchGpu/CUDA/{stem}.{e}" for e in ("cuh", "cu")], name, grid, block, rest
        )

    n, m = 4096, 1024
    large, line, small = _normal(n, n), _normal(n), _normal(m, m)
    yield case("2DCONV/2DConvolution", "convolution2D_kernel", (n, n), n, n, large, large)
    yield case("2MM/2mm", "mm2_kernel1", (m, m), m, m, m, m, 1.5, 0.5, small, small, small)
    yield case("SYRK/syrk", "syrk_kernel", (m, m), m, m, 1.5, 0.5, small, small)
    yield case("ATAX/atax", "atax_kernel1", (n,), n, n, large, line, line)
    yield case("BICG/bicg", "bicg_kernel1", (n,), n, n, large, line, line)
    yield case("GESUMMV/gesummv", "gesummv_kernel", (n,), n, 1.5, 0.5, large, large, *[line] * 3)
    yield case("GEMVER/gemver", "gemver_kernel1", (n, n), n, 1.5, 0.5, large, *[line] * 4)
    field, n = _normal(2049, 2049), 2048
    yield case("FDTD-2D/fdtd2d", "fdtd_step2_kernel", (n, n), n, n, field, field, field, 0)
    yield case("CORR/correlation", "std_kernel", (n,), n, n, line, line, field)


def _rodinia(shrink: int) -> Iterator[Case]:
    def case(files: str, name: str, grid: Any, block: Any, *rest: Any) -> Case:
        return Case([f"gpu-rodinia/cuda/{one}" for one in files.split()], name, grid, block, rest)

    n = 4096 // shrink
    x, tiles, square = _positive(n, n), (n // 16, n // 16), (16, 16)
    rest: tuple[Any, ...] = (2, x, x, x, n, n, 2, 2, 1.0, 5.0, 5.0, 5.0, 0.1, 0.001)
    yield case("hotspot/hotspot.cu", "calculate_temp", (-(-n // 12),) * 2, square, *rest)
    rest = (x, x, x, 0.5, n // 4, n // 4, 16, *[0.1] * 7)
    yield case("hotspot3D/opt1.cu", "hotspotOpt1", (n // 256, n // 16), (64, 4), *rest)
    wide = 256 * n
    rest = (20, _below(10, 20, wide), _below(9, wide), _below(1, wide), wide, 21, 0, 20)
    yield case("pathfinder/pathfinder.cu", "dynproc_kernel", (-(-wide // 216),), (256,), *rest)
    lud, inner = "lud/cuda/lud_kernel.cu", n // 16 - 1
    dominant = x + 9 * np.eye(n, dtype="f")
    yield case(lud, "lud_perimeter", (inner,), (32,), dominant, n, 0)
    yield case(lud, "lud_internal", (inner, inner), square, x, n, 0)
    scores = _below(20, n + 1, n + 1)
    rest = (scores, scores, n + 1, 10, n // 16, n // 16)
    yield case("nw/needle.h nw/needle_kernel.cu", "needle_cuda_shared_1", tiles[:1], (16,), *rest)
    net, inputs = "backprop/backprop.h backprop/backprop_cuda_kernel.cu", 128 * n
    weights, layer = _normal(inputs + 1, 17), _normal(inputs + 1)
    rest = (layer, _zeros(17), weights, _zeros(inputs), inputs, 16)
    yield case(net, "bpnn_layerforward_CUDA", (1, inputs // 16), square, *rest)
    rest = (_normal(17), 16, layer, inputs, weights, weights)
    yield case(net, "bpnn_adjust_weights_cuda", (1, inputs // 16), square, *rest)
    yield case("nn/nn_cuda.cu", "euclid", (x.size // 512,), (256,), x, x, x.size // 2, 0.3, 0.6)


def cases(shrink: int) -> Iterator[Case]:
    for project in _llm_c, _darknet, _pointnet, _polybench, _rodinia:
        yield from project(shrink)
