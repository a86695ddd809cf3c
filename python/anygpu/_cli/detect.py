"""`anygpu detect`. The network runs on the device, and the rest in NumPy and Pillow."""

import argparse
import ast
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from anygpu.onnx import InferenceSession

_GREY = (114, 114, 114)
_MOST_BOXES = 300


def _read(path: Path) -> Any:
    """Upright, as a viewer shows it."""
    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened)
            if picture.mode.startswith("I;16"):
                picture = picture.point(lambda level: level * (1 / 257))
            return picture.convert("RGB")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise RuntimeError(f"cannot read the picture {path}: {error}") from None


class Detector:
    """A model of the YOLO family, from a picture to rows of corners, score and class."""

    def __init__(self, model: str, weights: str | None, side: int | None) -> None:
        self.session = InferenceSession(model, weights=weights)
        about = self.session.get_modelmeta()
        self.is_darknet, self.facts = about.producer_name == "darknet", about.custom_metadata_map
        self.input, *others = self.session.get_inputs()
        if others or len(self.input.shape) != 4 or self.input.shape[1] not in (1, 3):
            raise RuntimeError("a detector takes one batch of pictures, with 1 or 3 channels first")
        usual = self._fact("imgsz", [int(self.facts.get(n, 640)) for n in ("height", "width")])
        self.height, self.width = (
            fixed if isinstance(fixed, int) else side or given
            for fixed, given in zip(self.input.shape[2:], usual, strict=True)
        )
        names = self._fact("names", {})
        self.names = names if isinstance(names, dict) else dict(enumerate(names))

    def _fact(self, name: str, otherwise: Any) -> Any:
        try:
            return ast.literal_eval(self.facts[name]) if name in self.facts else otherwise
        except (SyntaxError, ValueError):
            raise RuntimeError(f"the model's {name!r} cannot be read") from None

    def _candidates(self, outputs: list[Any]) -> Any:
        if any(one.ndim != 3 for one in (outputs if self.is_darknet else outputs[:1])):
            raise RuntimeError("the model gives no boxes; `anygpu infer` runs any model")
        rows = outputs[0][0].astype("f")
        classes = len(self.names) or None
        if self.is_darknet:
            rows = np.concatenate([one[0] for one in outputs])
            boxes, scores = rows[:, :4] * ([self.width, self.height] * 2), rows[:, 5:]
        elif self._fact("end2end", False) or self._fact("args", {}).get("nms"):
            return rows[:, :6]
        elif "task" in self.facts or len(rows) < rows.shape[1]:  # From version 8 on.
            boxes, scores = rows.T[:, :4], rows.T[:, 4:][:, :classes]
        else:
            boxes, scores = rows[:, :4], rows[:, 4:5] * rows[:, 5:][:, :classes]
        centres, halves = boxes[:, :2], boxes[:, 2:] / 2
        return np.column_stack(
            [centres - halves, centres + halves, scores.max(1), scores.argmax(1)]
        )

    def __call__(self, picture: Any, threshold: float, overlap: float) -> Any:
        scale = min(self.width / picture.width, self.height / picture.height)
        size = np.maximum(np.round(np.multiply(picture.size, scale)), 1).astype(int)
        corner = (np.array([self.width, self.height]) - size) // 2
        canvas = Image.new("RGB", (self.width, self.height), _GREY)
        canvas.paste(picture.resize(size.tolist(), Image.Resampling.BILINEAR), corner.tolist())
        pixels = np.atleast_3d(
            np.asarray(canvas.convert("RGB" if self.input.shape[1] == 3 else "L"))
        )
        dtype = "float16" if self.input.type == "tensor(float16)" else "float32"
        batch = (pixels.transpose(2, 0, 1)[None] / 255).astype(dtype)
        rows = self._candidates(self.session.run(None, {self.input.name: batch}))
        rows = _suppressed(rows[(rows[:, 4] > threshold) & np.isfinite(rows).all(1)], overlap)
        corners = (rows[:, :4] - np.tile(corner, 2)) * np.tile(picture.size / size, 2)
        rows[:, :4] = corners.clip(0, picture.size * 2)
        return rows


def _suppressed(rows: Any, overlap: float) -> Any:
    """The best first, without those that a better box of their class overlaps by more than that."""
    rows, kept = rows[np.argsort(-rows[:, 4], kind="stable")], np.empty((0, 6))
    while len(rows) and len(kept) < _MOST_BOXES:
        best, rows = rows[0], rows[1:]
        kept = np.vstack([kept, best])
        sides = np.minimum(rows[:, 2:4], best[2:4]) - np.maximum(rows[:, :2], best[:2])
        shared = sides.clip(0).prod(1)
        both = (rows[:, 2:4] - rows[:, :2]).prod(1) + (best[2:4] - best[:2]).prod() - shared
        rows = rows[(rows[:, 5] != best[5]) | (shared <= overlap * both)]
    return kept


def _draw(picture: Any, boxes: list[dict[str, Any]]) -> None:
    pen, thickness = ImageDraw.Draw(picture), max(min(picture.size) // 300, 1)
    for box in reversed(boxes):
        colour = f"hsv({box['class'] * 137 % 360},100%,100%)"
        pen.rectangle(box["box"], outline=colour, width=thickness)
        label = f"{box['name']} {box['score']:.2f}"
        size = 12 * thickness
        pen.text(box["box"][:2], label, colour, font_size=size, stroke_width=1, stroke_fill="black")


def main(options: argparse.Namespace) -> int:
    if options.draw and len({path.stem for path in options.pictures}) < len(options.pictures):
        raise RuntimeError("two pictures have one name, so their drawings would have one too")
    for path in options.pictures:
        path.stat()
    detector = Detector(options.model, options.weights, options.size)
    if options.names:
        lines = options.names.read_text(encoding="utf-8-sig").splitlines()
        detector.names = dict(enumerate(filter(None, map(str.strip, lines))))
    for path in options.pictures:
        picture = _read(path)
        boxes = [
            {
                "class": int(number),
                "name": detector.names.get(int(number), str(int(number))),
                "score": round(score, 4),
                "box": [round(one, 1) for one in corners],
            }
            for *corners, score, number in detector(
                picture, options.threshold, options.iou
            ).tolist()
        ]
        print(json.dumps({"picture": str(path), "boxes": boxes}), flush=True)
        if options.draw:
            options.draw.mkdir(parents=True, exist_ok=True)
            _draw(picture, boxes)
            picture.save(options.draw / f"{path.stem}.boxes.png")
    return 0
