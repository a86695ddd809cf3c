"""Times exported networks in our own session, and in ONNX Runtime with our provider and a peer.

The peer `webgpu` needs `pip install onnxruntime-ep-webgpu`. Weights are seeded, and each time
includes the copies from and to the host.
"""

import argparse
import importlib
import io
import statistics
import time
from collections.abc import Callable
from typing import Any

import anygpu.onnx
import numpy as np
import onnxruntime
import torch
import torchvision
from anygpu._bench.agreement import distance
from anygpu._devices import open_device

CALLS_TO_SETTLE, ROUNDS = 8, 15


def _pictures(name: str, batch: int) -> tuple[Any, Any]:
    return torchvision.models.get_model(name), torch.randn(batch, 3, 224, 224)


def _encoder(batch: int) -> tuple[Any, Any]:
    layer = torch.nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
    return torch.nn.TransformerEncoder(layer, 6), torch.randn(batch, 128, 384)


NETWORKS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "resnet50_1": lambda: _pictures("resnet50", 1),
    "resnet50_16": lambda: _pictures("resnet50", 16),
    "mobilenet_1": lambda: _pictures("mobilenet_v2", 1),
    "convnext_8": lambda: _pictures("convnext_tiny", 8),
    "encoder_1": lambda: _encoder(1),
    "encoder_16": lambda: _encoder(16),
}


def _peer(name: str, model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if name == "webgpu":
        plugin = importlib.import_module("onnxruntime_ep_webgpu")
        if plugin.get_ep_name() not in [one.ep_name for one in onnxruntime.get_ep_devices()]:
            onnxruntime.register_execution_provider_library(name, plugin.get_library_path())
        found = [d for d in onnxruntime.get_ep_devices() if d.ep_name == plugin.get_ep_name()]
        if not found:
            raise SystemExit("the WebGPU provider finds no device")
        options.add_provider_for_devices(found[:1], {})
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)


def _medians(sessions: list[Any], feed: dict[str, Any]) -> list[float]:
    """In milliseconds. The sessions take turns, so that a slow moment falls on all."""
    times: list[list[float]] = [[] for _ in sessions]
    for _ in range(CALLS_TO_SETTLE + ROUNDS):
        for session, own in zip(sessions, times, strict=True):
            start = time.perf_counter()
            session.run(None, feed)
            own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own[CALLS_TO_SETTLE:]) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help=", ".join(NETWORKS))
    parser.add_argument("--peer", choices=["webgpu", "cpu"], default="webgpu")
    options = parser.parse_args()
    anygpu.onnx.register()
    print(f"On {open_device()}:\n")
    print("| Network | Session, ms | Provider | Peer | Provider over peer | Difference |")
    print("|---" * 6 + "|")
    for name in options.networks or NETWORKS:
        torch.manual_seed(0)
        (network, x), file = NETWORKS[name](), io.BytesIO()
        torch.onnx.export(network.eval(), (x,), file, input_names=["x"], dynamo=False)
        model, feed = file.getvalue(), {"x": np.asarray(x)}
        sessions = [
            anygpu.onnx.InferenceSession(model),
            onnxruntime.InferenceSession(model, providers=["AnyGPUExecutionProvider"]),
            _peer(options.peer, model),
        ]
        difference = distance(*(session.run(None, feed) for session in sessions[1:]))
        own, ours, peer = _medians(sessions, feed)
        cells = [f"{one:.2f}" for one in (own, ours, peer, ours / peer)]
        print("|", " | ".join([name, *cells, f"{difference:.0e}"]), "|", flush=True)


if __name__ == "__main__":
    main()
