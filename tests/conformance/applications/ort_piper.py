"""Speaks with piper-tts, with the voice's noise turned off.

pip install -r requirements/piper.txt
anygpu run ort_piper.py
"""

import observe
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
voice = PiperVoice.load(
    *(hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json"))
)
for phrase in ("Hello.", "The old card works.", "It still does."):
    (chunk,) = voice.synthesize(phrase, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    observe.result(phrase, chunk.audio_float_array, tolerance=1e-3)
    observe.step()
