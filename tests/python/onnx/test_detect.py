"""`anygpu detect`, with networks whose boxes are known."""

import json

import numpy as np
import onnx
import pytest
from anygpu._cli.main import main
from PIL import Image
from test_onnx import model_of

CONFIG = """[net]\nwidth=64\nheight=64
[local_avgpool]\nsize=16\nstride=16\npadding=0
[convolutional]\nfilters=7\nsize=1\nactivation=linear
[yolo]\nanchors=16,16\nclasses=2"""


@pytest.fixture
def detect(tmp_path, capsys, monkeypatch):
    """Beside a network that boxes each red or blue cell, and a picture with one of each."""
    monkeypatch.chdir(tmp_path)
    filters = np.zeros((7, 3), "f")
    filters[4:] = [[40, -80, 40], [40, 0, -40], [-40, 0, 40]]
    arrays = [np.int32([0, 2, 0, 0, 0]), np.float32([0, 0, 0, 0, -20, 0, 0]), filters]
    (tmp_path / "net.weights").write_bytes(b"".join(one.tobytes() for one in arrays))
    (tmp_path / "net.cfg").write_text(CONFIG)
    picture = Image.new("RGB", (256, 128))
    picture.paste("red", (64, 0, 128, 64))
    picture.paste("blue", (192, 64, 256, 128))
    picture.save("my picture.png")

    def run(*arguments, status=0):
        assert main(["detect", *arguments]) == status
        said = capsys.readouterr()
        return said.err if status else [json.loads(line)["boxes"] for line in said.out.splitlines()]

    return run


def test_darknet_from_pictures_as_cameras_and_editors_save_them(detect, tmp_path, on_device):
    picture, exif = Image.open("my picture.png"), Image.Exif()
    exif[0x0112] = 6  # The camera was on its side.
    picture.transpose(Image.Transpose.ROTATE_90).save("turned.JPG", exif=exif, quality=100)
    picture.convert("RGBA").save("alpha.webp", lossless=True)
    picture.convert("P").save("palette.gif")
    (tmp_path / "my.names").write_bytes(b"\xef\xbb\xbfred \r\nblue\r\n\r\n")
    files = ["my picture.png", "turned.JPG", "alpha.webp", "palette.gif"]
    with on_device():
        found = detect("net.cfg", *files, "--names", "my.names", "--draw", "out")
    for boxes in found:
        places = {box["name"]: box["box"] for box in boxes}
        assert places == {"red": [64, 0, 128, 64], "blue": [192, 64, 256, 128]}
    assert len(found) == 4 and Image.open("out/my picture.boxes.png").getpixel((200, 64))[2] < 255


# Centres and sizes in a square of 64, and two classes' scores. The second hides behind the first.
ROWS = np.float32([[32, 32, 16, 8, 0.9, 0], [33, 32, 16, 8, 0.8, 0], [32, 32, 16, 8, 0, 0.7]])
ROWS = np.pad(ROWS, [(0, 7), (0, 0)])
EXPORTS = {
    "v5": (np.insert(ROWS, 4, 1, 1), {"names": "['cat', 'dog']"}),
    "v8": (ROWS.T, {"task": "detect"}),
    "end_to_end": (
        np.float32([[24, 28, 40, 36, 0.9, 0], [24, 28, 40, 36, 0.7, 1], [0, 0, 9, 9, 0.1, 0]]),
        {"task": "detect", "end2end": "True"},
    ),
}


@pytest.mark.parametrize(("rows", "facts"), EXPORTS.values(), ids=EXPORTS)
def test_the_layouts_of_onnx_exports(detect, rows, facts):
    text = "g (float[1,3,64,64] x) => (float[1,?,?] y) { y = Identity (rows) }"
    model = model_of(text, rows=np.ascontiguousarray(rows[None]))
    onnx.helper.set_model_props(model, {"names": "{0: 'cat', 1: 'dog'}"} | facts)
    onnx.save(model, "yolo.onnx")
    (boxes,) = detect("yolo.onnx", "my picture.png")
    assert [(box["name"], box["score"]) for box in boxes] == [("cat", 0.9), ("dog", 0.7)]
    assert boxes[0]["box"] == [96, 48, 160, 80]


def test_mistakes_are_named(detect, tmp_path):
    assert "cannot read the picture net.cfg" in detect("net.cfg", "net.cfg", status=1)
    assert "missing.png" in detect("net.cfg", "missing.png", status=1)
    (tmp_path / "net.cfg").write_text(CONFIG.partition("[yolo]")[0])
    assert "gives no boxes" in detect("net.cfg", "my picture.png", status=1)
