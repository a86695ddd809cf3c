"""Loads DistilGPT-2 with `device_map="auto"`: whole, and then with room for only a part of it.

pip install -r requirements/accelerate.txt
python hf_device_map.py
anygpu run --cuda-as-ocl hf_device_map.py
"""

import observe
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

name = "distilbert/distilgpt2"
prompt = AutoTokenizer.from_pretrained(name)("An old graphics card can", return_tensors="pt")
for case, room in (("whole", None), ("split", {0: "320MB", "cpu": "2GB"})):
    device_map = "cpu" if observe.cpu else "auto"
    model = AutoModelForCausalLM.from_pretrained(name, device_map=device_map, max_memory=room)
    if room and not observe.cpu:
        assert set(model.hf_device_map.values()) == {0, "cpu"}, model.hf_device_map
    for _ in range(3):
        with torch.no_grad():
            observe.result(case, model(**prompt.to(model.device)).logits[0, -1, :2000])
        observe.step()
