"""Tells the mood of sentences with transformers' `pipeline`, which chooses its own device.

python hf_pipeline.py
anygpu run --cuda-as-ocl hf_pipeline.py
"""

import observe
from transformers import pipeline

name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
classify = pipeline("sentiment-analysis", model=name, device="cpu" if observe.cpu else None)
answers = []
for sentence in ("The old card works well.", "The new driver crashed again.", "It is only a card."):
    answers += classify(sentence)
    observe.step()
observe.result("labels", [answer["label"] for answer in answers])
observe.result("scores", [answer["score"] for answer in answers])
