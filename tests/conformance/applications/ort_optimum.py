"""Exports models with optimum, optimises them, and runs them through its ORTModel classes.

pip install -r requirements/optimum.txt
anygpu run ort_optimum.py
"""

import numpy as np
import observe
from optimum import onnxruntime as ort
from transformers import AutoProcessor, AutoTokenizer


def exported(kind, name):
    """As it comes, and with ONNX Runtime's fused ops."""
    plain = kind.from_pretrained(name, export=True)
    yield "plain", plain
    folder = name.replace("/", "_")
    settings = ort.AutoOptimizationConfig.O2()
    ort.ORTOptimizer.from_pretrained(plain).optimize(settings, folder, file_suffix="")
    yield "optimised", kind.from_pretrained(folder)


name = "sentence-transformers/all-MiniLM-L6-v2"
texts = AutoTokenizer.from_pretrained(name)(
    ["It rains.", "Four gigabytes."], padding=True, return_tensors="pt"
)
for form, model in exported(ort.ORTModelForFeatureExtraction, name):
    observe.result(f"embeddings, {form}", model(**texts).last_hidden_state)

name = "openai/whisper-tiny"
tone = np.sin(np.arange(16000) ** 1.3 / 100)
sound = AutoProcessor.from_pretrained(name)(tone, sampling_rate=16000, return_tensors="pt")
for form, model in exported(ort.ORTModelForSpeechSeq2Seq, name):
    observe.result(
        f"transcript, {form}", model.generate(**sound, min_new_tokens=5, max_new_tokens=5)
    )

name = "distilbert/distilgpt2"
prompt = AutoTokenizer.from_pretrained(name)("An old graphics card", return_tensors="pt")
for form, model in exported(ort.ORTModelForCausalLM, name):
    text = model.generate(
        **prompt, max_new_tokens=8, stopping_criteria=[lambda *_, **__: bool(observe.step())]
    )
    observe.result(f"text, {form}", text)
