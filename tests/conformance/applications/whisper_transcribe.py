"""Transcribes a sentence with openai-whisper's tiny model, and times its words.

pip install -r requirements/whisper.txt
anygpu run --cuda-as-ocl whisper_transcribe.py
"""

import json
import re
from pathlib import Path

import numpy as np
import observe
import onnxruntime
import torch
import whisper
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from scipy.signal import resample_poly

# The hub has the same weights under transformers' names.
NAMES = {
    r"^model\.": "",
    r"\.layers\.": ".blocks.",
    r"self_attn_layer_norm": "attn_ln",
    r"encoder_attn_layer_norm": "cross_attn_ln",
    r"final_layer_norm": "mlp_ln",
    r"self_attn": "attn",
    r"encoder_attn": "cross_attn",
    r"q_proj": "query",
    r"k_proj": "key",
    r"v_proj": "value",
    r"out_proj": "out",
    r"fc1": "mlp.0",
    r"fc2": "mlp.2",
    r"embed_positions\.weight": "positional_embedding",
    r"embed_tokens": "token_embedding",
    r"encoder\.layer_norm": "encoder.ln_post",
    r"decoder\.layer_norm": "decoder.ln",
}


def write_checkpoint(path):
    weights = load_file(hf_hub_download("openai/whisper-tiny", "model.safetensors"))
    for theirs, ours in NAMES.items():
        weights = {re.sub(theirs, ours, name): value for name, value in weights.items()}
    sizes = {"n_mels": 80, "n_vocab": 51865, "n_audio_ctx": 1500, "n_text_ctx": 448}
    for part in ("audio", "text"):
        sizes |= {f"n_{part}_state": 384, f"n_{part}_head": 6, f"n_{part}_layer": 4}
    torch.save({"dims": sizes, "model_state_dict": weights}, path)


def spoken(phonemes):
    """16 kHz samples from a Piper voice, with its noise turned off."""
    voice = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    settings = json.loads(Path(hf_hub_download(voice[0], f"{voice[1]}.json")).read_text())
    ids = [settings["phoneme_id_map"][sign][0] for sign in "_".join(f"^{phonemes}$")]
    feed = {"input": [ids], "input_lengths": [len(ids)], "scales": np.float32([0, 1, 0])}
    samples = onnxruntime.InferenceSession(hf_hub_download(*voice)).run(None, feed)[0].ravel()
    return resample_poly(samples, 16000, settings["audio"]["sample_rate"]).astype(np.float32)


write_checkpoint("tiny.pt")
audio = spoken("ðɪ ˈoʊld kˈɑːɹd stˈɪl wˈɜːks.")  # noqa: RUF001
model = whisper.load_model("tiny.pt", device="cpu" if observe.cpu else None)
model.decoder.register_forward_hook(
    lambda _decoder, inputs, _logits: observe.step() if inputs[0].shape[1] == 1 else None
)
found = model.transcribe(audio, language="en", temperature=0.0, word_timestamps=True)
assert "card" in found["text"], found["text"]
observe.result("text", found["text"])
# The card computes in float16, so a word may end one frame of 20 ms away.
observe.result("ends", [word["end"] for word in found["segments"][0]["words"]], tolerance=0.02)
