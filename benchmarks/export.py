"""Writes the benchmarks' programs as StableHLO, without running them: export.py FOLDER [NAME...]"""

import sys
from pathlib import Path
from typing import Any

import jax
from jax._src.lib import _jax
from networks import NETWORKS


def _loops(lines: Any, matrices: Any) -> Any:
    """The ops whose loops are kernels, and those along lines."""
    linalg = jax.numpy.linalg
    of_lines = jax.numpy.argsort(lines), jax.lax.top_k(lines, 50), jax.numpy.fft.rfft(lines)
    factors = linalg.cholesky(matrices), linalg.inv(matrices), linalg.qr(matrices)
    long = jax.numpy.argsort(lines.ravel()), lines.cumsum(0), lines.cumsum(1)
    spectra = jax.numpy.fft.fft2(lines[:, :2048]), jax.numpy.fft.fft(lines[:, :1001])
    return of_lines, long, spectra, factors, linalg.eigh(matrices), linalg.svdvals(matrices)


def _of_bytes(x: Any, image: Any, filters: Any) -> Any:
    """Products in both layouts, and a convolution with a zero point."""
    whole, centred = x.astype("int32"), image.astype("int32") - 3
    layouts = "NHWC", "OHWI", "NHWC"
    convolved = jax.lax.conv_general_dilated(
        centred, filters.astype("int32"), (1, 1), "SAME", dimension_numbers=layouts
    )
    return whole @ whole, whole @ whole.T, convolved


def lower(name: str) -> Any:
    if name == "int8":
        types = ((4096, 4096), "int8"), ((8, 56, 56, 128), "uint8"), ((128, 3, 3, 128), "int8")
        return jax.jit(_of_bytes).lower(*(jax.ShapeDtypeStruct(*one) for one in types))
    if name == "loops":
        shapes = [jax.ShapeDtypeStruct(shape, "float32") for shape in ((64, 8192), (8, 96, 96))]
        return jax.jit(_loops).lower(*shapes)
    if name == "matmul_float16":
        return jax.jit(jax.numpy.matmul).lower(*2 * [jax.ShapeDtypeStruct((4096, 4096), "float16")])
    if name == "matmul_4096":
        return jax.jit(jax.numpy.matmul).lower(*2 * [jax.ShapeDtypeStruct((4096, 4096), "float32")])
    with jax.default_device(jax.devices("cpu")[0]):
        network = NETWORKS[name]()
        trains = network.labels is not None
        batch = (network.inputs, network.labels) if trains else network.inputs
        if trains:
            network.model._symbolic_build(data_batch=batch)
        shapes = jax.eval_shape(lambda *given: given, network.state(), batch)
    return jax.jit(network.step(), donate_argnums=(0,) if trains else ()).lower(*shapes)


if __name__ == "__main__":
    for name in sys.argv[2:] or ["matmul_4096", "loops", "int8", *NETWORKS]:
        bytecode = _jax.mlir.serialize_portable_artifact(lower(name).as_text(), "1.13.0", True)
        Path(sys.argv[1], f"{name}.mlirbc").write_bytes(bytecode)
