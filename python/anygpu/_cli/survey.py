"""Checks a sample of ops against NumPy, and times five as shares of the device's ceilings.

It needs no framework: each op is a model of one ONNX node. Run as a module, it prints JSON.
"""

import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from anygpu import _core
from anygpu.onnx import InferenceSession, OrtValue

_CODES = {"float32": 1, "int32": 6, "int64": 7, "float16": 10}
_SECONDS_A_CALL, _SECONDS_A_BENCHMARK = 0.01, 0.5
_RANDOM = np.random.default_rng(0)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(tag: int, *parts: bytes | str | int) -> bytes:
    """Of a protocol buffer."""
    if isinstance(parts[0], int):
        return _varint(tag << 3) + _varint(parts[0])
    body = b"".join(one if isinstance(one, bytes) else str(one).encode() for one in parts)
    return _varint(tag << 3 | 2) + _varint(len(body)) + body


def _prepared(op: str, inputs: list[Any]) -> Callable[[], OrtValue]:
    """The op with its default attributes, on copies of the inputs that stay on the device."""

    def port(tag: int, name: str, dtype: str) -> bytes:
        return _field(tag, _field(1, name), _field(2, _field(1, _field(1, _CODES[dtype]))))

    feed = {f"x{i}": OrtValue.ortvalue_from_numpy(x) for i, x in enumerate(inputs)}
    outputs = ["y", "positions"] if op == "TopK" else ["y"]
    names = [_field(1, name) for name in feed] + [_field(2, name) for name in outputs]
    ports = [port(11, name, x.dtype.name) for name, x in zip(feed, inputs, strict=True)]
    ports.append(port(12, "y", inputs[0].dtype.name))
    graph = _field(7, _field(1, *names, _field(4, op)), *ports)
    session = InferenceSession(graph + _field(8, _field(2, 17)))
    return lambda: session.run_with_ort_values(None, feed)[0]


def _normal(*shape: int, dtype: str = "float32") -> Any:
    return _RANDOM.standard_normal(shape, "float32").astype(dtype)


def _softmax(x: Any) -> Any:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def _convolved(x: Any, taps: Any) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(x, taps.shape[2:], (2, 3))
    return np.einsum("bchwij,fcij->bfhw", windows, taps, optimize=True)


def _layer_norm(x: Any, scale: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale


def check_ops() -> list[dict[str, Any]]:
    rows, whole = _normal(37, 1000), _RANDOM.integers(-1000, 1000, 5000)
    cases: list[tuple[str, list[Any], Callable[..., Any]]] = [
        ("Exp", [rows], np.exp),
        ("Tanh", [rows], np.tanh),
        ("Sin", [100 * rows], np.sin),
        ("Div", [rows, 3 + abs(rows[::-1])], np.divide),
        ("Mod", [whole, abs(whole[::-1]) + 1], np.mod),
        ("ReduceMax", [rows], lambda x: x.max(keepdims=True)),
        ("Softmax", [rows], _softmax),
        ("Softmax", [_normal(1, 32000)], _softmax),
        ("LayerNormalization", [_normal(1, 4096), _normal(4096)], _layer_norm),
        ("Transpose", [_normal(33, 65, 7)], np.transpose),
        ("Gather", [rows, whole % 37], lambda x, at: x[at]),
        ("CumSum", [whole, np.array(0)], lambda x, _: x.cumsum()),
        ("TopK", [_normal(2, 5000), np.array([40])], lambda x, _: -np.sort(-x)[:, :40]),
        ("MatMul", [_normal(200, 300), _normal(300, 170)], np.matmul),
        ("MatMul", [_normal(1, 2048), _normal(2048, 1024)], np.matmul),
        ("MatMul", [_normal(256, 256, dtype="float16")] * 2, np.matmul),
        ("Conv", [_normal(2, 64, 30, 30), _normal(64, 64, 3, 3)], _convolved),
        ("Conv", [_normal(1, 3, 40, 41), _normal(16, 3, 7, 7)], _convolved),
    ]
    reports = []
    for op, inputs, exact in cases:
        report: dict[str, Any] = {"op": op, "inputs": [f"{x.dtype}{list(x.shape)}" for x in inputs]}
        expected = exact(*(x.astype("float64") if x.dtype.kind == "f" else x for x in inputs))
        allowed = {"float32": 1e-4, "float16": 1e-3}.get(inputs[0].dtype.name, 0)
        try:
            error = float(
                abs(_prepared(op, inputs)().numpy() - expected).max() / abs(expected).max()
            )
            report |= {"error": f"{error:.1e}", "agrees": error <= allowed}
        except (RuntimeError, MemoryError) as failure:
            report |= {"error": str(failure), "agrees": False}
        reports.append(report)
    return reports


def _seconds(call: Callable[[], OrtValue]) -> float:
    """The best of several batches of calls, after one that builds the kernels."""
    call()
    _core.finish()
    times: list[float] = []
    while sum(times) < _SECONDS_A_BENCHMARK:
        start = time.perf_counter()
        for _ in range(4):
            call()
        _core.finish()
        times.append(time.perf_counter() - start)
    return min(times) / 4


def run_benchmarks(ceilings: dict[str, float]) -> list[dict[str, Any]]:
    """Sizes follow the ceilings, so that a slow device is soon done."""
    flops, bandwidth = ceilings["flops_per_second"], ceilings["bytes_per_second"]
    side = int(np.clip((flops * _SECONDS_A_CALL / 2) ** (1 / 3) // 256, 1, 8)) * 256
    pictures = int(np.clip(flops * _SECONDS_A_CALL / (2 * 56**2 * 64**2 * 9), 1, 64))
    rows = int(np.clip(bandwidth * _SECONDS_A_CALL / (8 * 4096) // 1024, 1, 8)) * 1024
    wide, square = _normal(rows, 4096), _normal(side, side)
    convolved = [_normal(pictures, 64, 58, 58), _normal(64, 64, 3, 3)]
    cases = [
        ("product", "MatMul", [square, square], 2 * side**3, flops),
        ("product in float16", "MatMul", [square.astype("float16")] * 2, 2 * side**3, flops),
        ("convolution", "Conv", convolved, 2 * pictures * 56**2 * 64**2 * 9, flops),
        ("softmax", "Softmax", [wide], 2 * wide.nbytes, bandwidth),
        ("one row by a matrix", "MatMul", [_normal(1, rows), wide], wide.nbytes, bandwidth),
    ]
    reports = []
    for name, op, inputs, work, ceiling in cases:
        seconds = _seconds(_prepared(op, inputs))
        shapes = [list(x.shape) for x in inputs]
        rate = work / seconds
        times = {"ms": round(1000 * seconds, 3), "share": round(rate / ceiling, 2)}
        reports.append({"name": name, "inputs": shapes, "work_per_second": round(rate)} | times)
    return reports


if __name__ == "__main__":
    ops, measured = check_ops(), _core.ceilings()
    timed = run_benchmarks(measured)
    launched = _core.stats()["kernels_launched"]
    print(json.dumps({"ops": ops, "ceilings": measured, "benchmarks": timed, "launches": launched}))
