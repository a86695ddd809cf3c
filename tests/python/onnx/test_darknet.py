"""Darknet's networks against OpenCV's reader of the format."""

import cv2
import numpy as np
import pytest
from anygpu.onnx import InferenceSession


def conv(filters, size=3, activation="leaky", **more):
    settings = {"filters": filters, "size": size, "pad": 1, "activation": activation}
    return "convolutional", {"batch_normalize": int(activation != "linear")} | settings | more


def pool(stride=2, size=2):
    return "maxpool", {"size": size, "stride": stride}


def route(layers, **more):
    return "route", {"layers": layers} | more


def head(mask, **more):
    anchors = "10,14,  23,27,  37,58,  81,82,  135,169,  344,319"
    settings = {"mask": mask, "anchors": anchors, "classes": 80, "num": 6, "thresh": 0}
    return [conv(255, 1, "linear"), ("yolo", settings | more)]


V3_TINY = [
    *[layer for filters in (16, 32, 64, 128, 256) for layer in (conv(filters), pool())],
    *[conv(512), pool(1), conv(1024), conv(256, 1), conv(512), *head("3,4,5")],
    *[route("-4"), conv(128, 1), ("upsample", {"stride": 2}), route("-1, 8"), conv(256)],
    *head("0,1,2"),
]
V4_PARTS = [
    *[conv(16, activation="mish", stride=2), route("-1", groups=2, group_id=1), conv(16, 1)],
    *[("shortcut", {"from": -3, "activation": "linear"}), pool(1, 5), route("-1,-2")],
    *head("1,2,3", scale_x_y=1.05),
]


V2_PARTS = [
    *[conv(8, stride=2), conv(8, stride=2), route("-2"), ("reorg", {"stride": 2})],
    *[route("-1,-3"), conv(18, 1, "linear")],
    ("region", {"anchors": "1,1.5, 3,2", "classes": 4, "num": 2, "softmax": 1, "thresh": 0}),
]
CLASSIFIER = [
    *[conv(8, activation="swish", stride=2), ("avgpool", {}), conv(8, 1, "logistic")],
    *[
        ("scale_channels", {"from": -3}),
        ("avgpool", {}),
        ("softmax", {}),
        ("cost", {"type": "sse"}),
    ],
]
DENSE = [conv(8), pool(32, 32), ("connected", {"output": 7, "activation": "leaky"})]


def weights_for(layers, flat=0, colours=3):
    """Seeded. `flat` is the number of pixels that the first connected layer gets."""
    random, channels, arrays = np.random.default_rng(0), [colours], [np.int32([0, 2, 0, 0, 0])]
    for kind, given in layers:
        settings = {name: int(n) for name, n in given.items() if str(n).isdecimal()}
        count = settings.get("filters", settings.get("output", channels[-1]))
        if kind == "route":
            sources = [int(n) for n in given["layers"].split(",")]
            count = sum(channels[n if n < 0 else n + 1] for n in sources)
            count //= settings.get("groups", 1)
        if kind.startswith("reorg"):
            count *= settings["stride"] ** 2
        if kind in ("convolutional", "connected") and "share_index" not in given:
            vectors = random.standard_normal((4, count), "float32") / 5
            vectors[1::2] = np.exp(vectors[1::2])
            if kind == "connected":
                inputs, flat = channels[-1] * flat, 1
            else:
                inputs = channels[-1] * settings["size"] ** 2 // settings.get("groups", 1)
            matrix = random.standard_normal(count * inputs, "float32") / np.float32(inputs**0.5)
            rest = vectors[1 : 4 if settings.get("batch_normalize") else 1]
            arrays += [vectors[0], *((matrix, rest) if kind == "connected" else (rest, matrix))]
        channels.append(count)
    return b"".join(array.tobytes() for array in arrays)


def write(folder, layers, side=96, flat=9):
    sections = [("net", {"width": side, "height": side, "channels": 3}), *layers]
    text = "".join(
        f"[{kind}]\n" + "".join(f"{k}={v}\n" for k, v in settings.items())
        for kind, settings in sections
    )
    (folder / "net.cfg").write_text(text)
    (folder / "net.weights").write_bytes(weights_for(layers, flat))
    return text, np.random.default_rng(1).random((2, 3, side, side), "float32")


@pytest.mark.parametrize(
    "layers",
    [V2_PARTS, V3_TINY, V4_PARTS, CLASSIFIER, DENSE],
    ids=["v2", "v3-tiny", "v4", "classifier", "dense"],
)
def test_outputs_are_opencvs(layers, tmp_path, on_device):
    # OpenCV takes only one picture through [scale_channels].
    images = write(tmp_path, layers)[1][: 1 if layers is CLASSIFIER else 2]
    with on_device():
        found = InferenceSession(tmp_path / "net.cfg").run(None, {"images": images})
    peer = cv2.dnn.readNetFromDarknet(str(tmp_path / "net.cfg"), str(tmp_path / "net.weights"))
    peer.setInput(images)
    for ours, theirs in zip(found, peer.forward(peer.getUnconnectedOutLayersNames()), strict=True):
        assert (ours[..., 4] if ours.ndim == 3 else ours).std() > 0.01
        if layers is V2_PARTS:  # For [region], OpenCV suppresses overlapping boxes' scores.
            assert (theirs[..., 5:] > 0).mean() > 0.5
            ours[..., 5:] *= theirs[..., 5:] > 0
        np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, rtol=1e-3, atol=1e-4)


def test_layers_that_opencv_lacks_follow_their_formulas(tmp_path):
    def run(*layers):
        _, images = write(tmp_path, layers, side=4)
        return InferenceSession(tmp_path / "net.cfg").run(None, {"images": images})[0]

    same = ("dropout", {})
    x = run(same)
    crop = ("crop", {"crop_height": 2, "crop_width": 3})
    np.testing.assert_allclose(run(crop), 2 * x[:, :, 1:3, :3] - 1, atol=1e-6)
    corners = [x[:, :, i::2, j::2] for i in (0, 1) for j in (0, 1)]
    np.testing.assert_array_equal(run(("reorg3d", {"stride": 2})), np.concatenate(corners, 1))
    halved = ("local_avgpool", {"size": 2, "stride": 2})
    summed = run(same, halved, ("shortcut", {"from": 0}))
    np.testing.assert_allclose(summed, np.mean(corners, 0) + corners[0], rtol=1e-6)
    once = run(same, conv(3, activation="ramp"))
    twice = run(same, conv(3, activation="ramp"), route("0"), conv(3, 3, "ramp", share_index=1))
    np.testing.assert_array_equal(once, twice)

    binary = run(("avgpool", {}), conv(2, 1, "linear", xnor=1))[0, :, 0, 0]
    bias, taps = np.split(np.fromfile(tmp_path / "net.weights", "f", offset=20), [2])
    taps = taps.reshape(2, 3)  # All inputs are positive, so each counts as 1.
    np.testing.assert_allclose(binary, np.sign(taps).sum(1) * abs(taps).mean(1) + bias, rtol=1e-5)

    raw = run(conv(10, 1, "linear")).transpose(0, 2, 3, 1).reshape(2, 16, 10)
    unit = 1 / (1 + np.exp(-raw))
    boxes = run(conv(10, 1, "linear"), ("Gaussian_yolo", {"anchors": "2,3", "classes": 1}))
    np.testing.assert_allclose(boxes[..., 1], (np.arange(16) // 4 + unit[..., 2]) / 4, rtol=1e-5)
    np.testing.assert_allclose(boxes[..., 3], np.exp(raw[..., 6]) * 3 / 4, rtol=1e-5)
    certainty = 1 - unit[..., 1:8:2].mean(-1)
    np.testing.assert_allclose(boxes[..., 5], unit[..., 8] * unit[..., 9] * certainty, rtol=1e-5)


def test_a_tree_gives_the_deepest_likely_class(tmp_path, on_device):
    parents = [-1, -1, 0, 0, 0, 1, 1, 2, 7, 7, 8]
    region = {"anchors": "1,1", "classes": 11, "num": 1, "softmax": 1, "tree": "data/Kinds.tree"}
    layers = [conv(16, 1, "linear"), ("upsample", {"stride": 1, "scale": 6})]

    def run(*more):
        _, images = write(tmp_path, [*layers, *more], side=12)
        return InferenceSession(tmp_path / "net.cfg").run(None, {"images": images - 0.5})[0]

    with pytest.raises(ValueError, match=r"there is no file .*Kinds\.tree"):
        run(("region", region))
    tree = tmp_path / "Kinds.tree"
    tree.write_bytes("".join(f"n{i} {n}\r\n" for i, n in enumerate(parents)).encode("utf-8-sig"))
    with on_device():
        found = run(("region", region))
    powers = np.exp(run().transpose(0, 2, 3, 1).reshape(2, -1, 16)[..., 5:].astype(float))
    chances, expected = np.ones((*powers.shape[:2], 12)), np.zeros_like(powers)
    for i, parent in enumerate(parents):
        share = powers[..., i] / powers[..., np.equal(parents, parent)].sum(-1)
        chances[..., i] = chances[..., parent] * share
        expected[chances[..., i] > 0.5] = 0
        expected[..., i] = np.where(chances[..., i] > 0.5, chances[..., i], 0)
    assert len(set(expected.argmax(-1).flat)) > 3
    np.testing.assert_allclose(found[..., 5:], expected * found[..., 4:5], atol=1e-5)

    tree.write_text("a -1\nb 1\n")
    with pytest.raises(ValueError, match="line 2: expected a name, and the number of an earlier"):
        run(("region", region))


def test_the_config_is_read_as_people_type_it(tmp_path):
    text, images = write(tmp_path, V4_PARTS)
    expected = InferenceSession(tmp_path / "net.weights").run(None, {"images": images})
    text = text.replace("[yolo]\n", "[yolo]\njitter=.3\n").replace("pad=1", "pad=1\nbinary=0")
    typed = text.replace("=", " = ").replace("[conv", "  [ Conv").replace("leaky", "Leaky")
    typed = "\ufeff# mine\r\n" + typed.replace("344,319", "344, 319,").replace(
        "\n", " \t# so\r\n\r\n; and\r\n"
    )
    (tmp_path / "my net.cfg").write_bytes(typed.encode())
    session = InferenceSession(tmp_path / "my net.cfg", weights=tmp_path / "net.weights")
    np.testing.assert_array_equal(session.run(None, {"images": images}), expected)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("filters=16", "filters=lots", "line 7: 'lots' is no number"),
        ("filters=16", "filters 16", "line 7: expected"),
        ("filters=16", "filters=99999", "the weights end before"),
        ("size=3", "size=1", "more than the network takes"),
        ("from=-3", "from=-9", "no earlier layer -9"),
        ("classes=80", "classes=3", "needs 24 filters"),
        ("mish", "odd\n[lstm]", r"not supported: \[lstm\]; activation=odd"),
        ("filters=16", "filters=16\ncoordconv=1", r"the option 'coordconv' of \[convolutional\]"),
        ("size=5", "size=5\nmaxpool_zero_nonmax=1", "the option 'maxpool_zero_nonmax'"),
        ("from=-3", "from=-3\nalpha=0.5", r"the option 'alpha' of \[shortcut\]"),
        ("group_id=1", "group_id=2", "'group_id' be less"),
    ],
)
def test_mistakes_are_named(old, new, words, tmp_path):
    text, _ = write(tmp_path, V4_PARTS)
    (tmp_path / "net.cfg").write_text(text.replace(old, new, 1))
    with pytest.raises((ValueError, NotImplementedError), match=words):
        InferenceSession(tmp_path / "net.cfg")
