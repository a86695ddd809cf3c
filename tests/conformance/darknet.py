"""Darknet's published networks with seeded weights, against OpenCV's reader.

DARKNET_CFG names the folder `cfg` of Darknet's repository.
"""

import os
import re
import sys
from pathlib import Path

import anygpu
import cv2
import numpy as np
import pytest
from anygpu._bench.agreement import distance

sys.path.append(str(Path(__file__).parents[1] / "python/onnx"))
from test_darknet import weights_for

CONFIGS = sorted(Path(os.environ.get("DARKNET_CFG", "cfg")).glob("*.cfg"), key=os.path.getsize)
PIXELS_BEFORE_CONNECTED = {"alexnet": 36, "strided": 16, "vgg-16": 49}


def layers_in(text):
    lines = re.sub(r"[#;].*|[ \t\r]", "", text)
    sections = re.findall(r"\[(\w+)\]([^[]*)", lines)
    return [(kind, dict(re.findall(r"(\w+)=(.*)", body)[::-1])) for kind, body in sections]


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test(path, tmp_path):
    (_, net), *layers = layers_in(path.read_text(errors="replace"))
    # OpenCV takes no notice of a softmax's temperature, which Darknet and we do.
    text = re.sub(r"(?m)^(thresh|temperature).*\n", "", path.read_text(errors="replace"))
    text = re.sub(r"\[(yolo|region)\]", r"\g<0>\nthresh=0", text)  # Else OpenCV drops scores.
    kinds = {kind for kind, _ in layers}
    if "width" not in net:
        pytest.skip("it takes no picture")
    if any({"xnor", "tree", "share_index"} & set(settings) for _, settings in layers):
        pytest.skip("OpenCV takes no notice of that option")
    if "softmax" in kinds and not kinds & {"avgpool", "connected"}:
        pytest.skip("OpenCV's softmax takes each pixel apart, and Darknet's all together")
    channels = int(net["channels"])
    side = int(net["width"]) if kinds & {"connected", "crop"} else 128
    files = str(tmp_path / "net.cfg"), tmp_path / "net.weights"
    Path(files[0]).write_text(text)
    files[1].write_bytes(weights_for(layers, PIXELS_BEFORE_CONNECTED.get(path.stem, 1), channels))
    images = np.random.default_rng(0).random((1, channels, side, side), "float32")
    try:
        peer = cv2.dnn.readNetFromDarknet(*map(str, files))
        peer.setInput(images)
        expected = peer.forward(peer.getUnconnectedOutLayersNames())
        session = anygpu.onnx.InferenceSession(files[0])
    except cv2.error:
        pytest.skip("OpenCV does not load it")
    finally:
        files[1].unlink()
    launched = anygpu.stats()["kernels_launched"]
    found = session.run(None, {"images": images})
    assert anygpu.stats()["kernels_launched"] > launched
    for ours, theirs in zip(found, expected, strict=True):
        if "region" in kinds:  # OpenCV suppresses overlapping boxes' scores.
            ours[..., 5:] *= theirs[..., 5:] > 0
        # Seeded weights let some boxes' sizes, which are exponentials, grow without bound.
        assert distance([np.tanh(ours).ravel()], [np.tanh(theirs).ravel()]) < 1e-3
