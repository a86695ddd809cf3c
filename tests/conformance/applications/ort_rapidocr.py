"""Reads the words in pictures with rapidocr: a detector, a classifier and a recogniser.

pip install -r requirements/rapidocr.txt
anygpu run ort_rapidocr.py
"""

import cv2
import numpy as np
import observe
from rapidocr import RapidOCR

reader = RapidOCR(params={"Det.limit_side_len": 160})
for number, lines in enumerate([["Four gigabytes", "are enough"], ["An old card"], ["No CUDA"]]):
    picture = np.full((160, 320 + 32 * number, 3), 255, np.uint8)
    for row, line in enumerate(lines):
        cv2.putText(picture, line, (12, 60 + 60 * row), cv2.FONT_HERSHEY_DUPLEX, 1, (0, 0, 0), 2)
    found = reader(picture)
    assert list(found.txts) == lines, found.txts
    observe.result(f"boxes {number}", found.boxes)
    observe.result(f"scores {number}", found.scores)
    observe.step()
