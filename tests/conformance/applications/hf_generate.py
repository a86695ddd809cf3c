"""Chats with SmolLM2-135M. One thread generates, and another reads the words as they come.

anygpu run --cuda-as-ocl hf_generate.py
"""

from threading import Thread

import observe
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextIteratorStreamer

name, device = "HuggingFaceTB/SmolLM2-135M-Instruct", "cpu" if observe.cpu else "cuda"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
model.register_forward_hook(observe.step)
chat = [{"role": "user", "content": "What does a graphics card do?"}]
prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=600)
options = {"streamer": streamer, "max_new_tokens": 12, "do_sample": False}
thread = Thread(target=model.generate, kwargs={**prompt.to(device), **options})
thread.start()
observe.result("pieces", list(streamer))
thread.join()
