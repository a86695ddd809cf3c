"""Fine-tunes DistilGPT-2 with LoRA, saves the adapter, loads it again and merges it.

pip install -r requirements/accelerate.txt
anygpu run --cuda-as-ocl hf_peft.py
"""

import observe
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

name, device = "distilbert/distilgpt2", "cpu" if observe.cpu else "cuda"
batch = AutoTokenizer.from_pretrained(name)("An old graphics card can", return_tensors="pt")
batch = batch.to(device)


def base_model():
    return AutoModelForCausalLM.from_pretrained(name, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)


torch.manual_seed(0)
config = LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=16, fan_in_fan_out=True)
model = get_peft_model(base_model(), config).to(device).train()
optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-3), []
for _ in range(4):
    loss = model(**batch, labels=batch.input_ids).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
    observe.step()
assert losses[-1] < losses[0]
observe.result("losses", losses)

model.save_pretrained("adapter")
loaded = PeftModel.from_pretrained(base_model().to(device), "adapter", torch_device=device)
with torch.no_grad():
    observe.result("merged", loaded.merge_and_unload()(**batch).logits[0, -1, :2000])
