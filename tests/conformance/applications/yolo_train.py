"""Trains a small YOLO11 with ultralytics to find rectangles, and validates it.

pip install -r requirements/ultralytics.txt
anygpu run --cuda-as-ocl yolo_train.py
"""

import os
from pathlib import Path

import numpy as np
import observe
import torch
from PIL import Image

os.environ |= {"YOLO_CONFIG_DIR": str(Path.cwd()), "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}
from ultralytics import YOLO
from ultralytics.utils import USER_CONFIG_DIR

(USER_CONFIG_DIR / "Arial.ttf").touch()  # It would be downloaded, though nothing is plotted.
random = np.random.default_rng(0)
for folder in ("images", "labels"):
    Path(folder).mkdir()
for index in range(4):
    pixels = random.integers(0, 100, (32, 32, 3), np.uint8)
    left, top = random.integers(2, 12, 2)
    pixels[top : top + 18, left : left + 16, index % 2] = 255
    Image.fromarray(pixels).save(f"images/{index}.png")
    box = (left + 8) / 32, (top + 9) / 32, 16 / 32, 18 / 32
    Path(f"labels/{index}.txt").write_text(" ".join(map(str, (index % 2, *box))))
Path("data.yaml").write_text(f"path: {Path.cwd()}\ntrain: images\nval: images\nnames: [red, green]")

losses = []


def note_losses(trainer):
    losses.append(trainer.loss.item())
    observe.step()


torch.manual_seed(0)
model = YOLO(Path(__file__).with_name("yolo_small.yaml"))
model.add_callback("on_train_batch_end", note_losses)
model.train(
    data="data.yaml",
    device="cpu" if observe.cpu else 0,
    epochs=2,
    imgsz=32,
    batch=2,
    nbs=2,
    mosaic=0.0,
    optimizer="SGD",
    warmup_epochs=0,
    lr0=1e-3,
    workers=0,
    plots=False,
    amp=False,  # The CPU has none, and its check downloads a model.
)
observe.result("losses", losses, tolerance=1e-3)
observe.result("first filters", next(model.model.parameters()), tolerance=2e-3)  # Saved as float16.
