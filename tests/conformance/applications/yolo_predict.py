"""Finds boxes in a photograph with ultralytics, and a small YOLO11 with seeded weights.

pip install -r requirements/ultralytics.txt
anygpu run --cuda-as-ocl yolo_predict.py
"""

import os
from pathlib import Path

import observe
import torch

os.environ |= {"YOLO_CONFIG_DIR": str(Path.cwd()), "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}
from ultralytics import ASSETS, YOLO

torch.manual_seed(0)
seeded = YOLO(Path(__file__).with_name("yolo_small.yaml"))
# Without the statistics of some input, the signal dies, and all boxes have the same score.
for layer in seeded.model.modules():
    layer.momentum = 1.0
seeded.model.train()(torch.rand(2, 3, 64, 64))
seeded.save("seeded.pt")

model = YOLO("seeded.pt")
for _ in range(3):
    options = {"device": "cpu" if observe.cpu else 0, "imgsz": 64, "conf": 1e-4, "max_det": 10}
    (found,) = model.predict(ASSETS / "bus.jpg", **options)
    observe.result("boxes", found.boxes.xyxy)
    observe.result("scores", found.boxes.conf, tolerance=1e-3)
    observe.result("classes", found.boxes.cls.int())
    observe.step()
assert len(found.boxes.conf.unique()) == 10
