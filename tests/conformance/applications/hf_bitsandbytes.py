"""Loads a tiny Llama in 8 bits and in 4, and trains a layer with 8-bit optimizers.

pip install -r requirements/accelerate.txt
pip install -r requirements/bitsandbytes.txt
python hf_bitsandbytes.py
anygpu run --cuda-as-ocl hf_bitsandbytes.py
"""

import bitsandbytes as bnb
import observe
import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, LlamaConfig

torch.manual_seed(0)
sizes = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
AutoModelForCausalLM.from_config(LlamaConfig(**sizes, num_hidden_layers=1)).save_pretrained("llama")
tokens, inputs = torch.randint(64, (1, 8)), torch.randn(8, 512)

for case, config in {
    "8 bits": BitsAndBytesConfig(load_in_8bit=True),
    "4 bits": BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    ),
}.items():
    model = AutoModelForCausalLM.from_pretrained(
        "llama", quantization_config=config, device_map="cpu" if observe.cpu else "auto"
    )
    assert (model.device.type == "cpu") == observe.cpu
    # A CPU may take other formulas: for 8 bits in training, and for 4 bits in evaluation.
    model.train(config.load_in_4bit)
    with torch.no_grad():
        observe.result(case, model(tokens.to(model.device)).logits, tolerance=1e-3)

inputs = inputs.to(model.device)
for kind in (bnb.optim.PagedAdamW8bit, bnb.optim.Adam8bit):
    layer = torch.nn.Linear(512, 256, bias=False).to(model.device)
    optimizer, losses = kind(layer.parameters(), lr=1e-4), []
    for _ in range(4):
        loss = layer(inputs).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        observe.step()
    assert optimizer.state[layer.weight]["state1"].dtype == torch.uint8
    observe.result(kind.__name__, losses, tolerance=1e-3)
