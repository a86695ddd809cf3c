"""Chats with SmolLM2-135M in each quantised format, and trains LoRA on top of 4 bits.

pip install -r requirements/accelerate.txt
pip install -r requirements/bitsandbytes.txt
pip install -r requirements/diffusers.txt
pip install -r requirements/quantising.txt
anygpu run hf_quantised.py
"""

import gc

import anygpu
import gguf
import observe
import peft
import torch
from diffusers.quantizers.gguf.utils import GGUFLinear, GGUFParameter
from torchao.quantization import Int8WeightOnlyConfig, quantize_
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

name, device = "HuggingFaceTB/SmolLM2-135M-Instruct", "cpu" if observe.cpu else "ocl"
tokenizer = AutoTokenizer.from_pretrained(name)
prompt = tokenizer("The capital of France is", return_tensors="pt").to(device)


def load(**options):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **options)


def with_layers(make):
    model = load()
    for key, layer in list(model.model.named_modules()):
        if isinstance(layer, torch.nn.Linear):
            model.model.set_submodule(key, make(layer.weight.detach()))
    return model.to(device)


class Int4(torch.nn.Module):
    """On PyTorch's packed product, which has another form for the CPU."""

    def __init__(self, weight):
        super().__init__()
        blocks = weight.unflatten(1, (-1, 32))
        low, high = blocks.aminmax(dim=2, keepdim=True)
        step = (high - low).clamp(min=1e-6) / 15
        codes = ((blocks - low) / step).round().flatten(1).to(device, torch.int32)
        self.scales = torch.cat([step, low + 8 * step], 2).transpose(0, 1).contiguous().to(device)
        if observe.cpu:
            self.packed = torch._convert_weight_to_int4pack_for_cpu(codes, 2)
        else:
            pairs = (codes[:, ::2] << 4 | codes[:, 1::2]).to(torch.uint8)
            self.packed = torch._convert_weight_to_int4pack(pairs, 2)

    def forward(self, x):
        product = torch._weight_int4pack_mm_for_cpu if observe.cpu else torch._weight_int4pack_mm
        return product(x.flatten(0, 1), self.packed, 32, self.scales).unflatten(0, x.shape[:2])


def in_gguf_blocks(weight):
    kind = gguf.GGMLQuantizationType.Q4_0
    layer = GGUFLinear(*weight.T.shape, compute_dtype=torch.float32, device="meta")
    blocks = torch.from_numpy(gguf.quantize(weight.numpy(), kind))
    layer.weight = GGUFParameter(blocks, quant_type=kind)
    return layer


def with_torchao():
    quantize_((model := load()).model, Int8WeightOnlyConfig())
    return model.to(device)


def with_bitsandbytes():
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    # In evaluation a CPU may take another formula.
    return load(quantization_config=config, device_map=device).train()


# Each with the bits that a weight takes, its share of the scales included.
FORMATS = {
    "torchao, 8 bits": (with_torchao, 8.1),
    "packed product, 4 bits": (lambda: with_layers(Int4), 6),
    "GGUF, Q4_0": (lambda: with_layers(in_gguf_blocks), 4.5),
    "bitsandbytes, 4 bits": (with_bitsandbytes, 4.5),
}
LAYER_WEIGHTS, OTHER_BYTES = 106_168_320, 4 * 28_346_688

for case, (make, bits) in FORMATS.items():
    model = None
    gc.collect()
    model = make()
    if not observe.cpu:
        torch.ocl.synchronize()
        torch.ocl.reset_peak_memory_stats()
    tokens = model.generate(**prompt, max_new_tokens=4, do_sample=False)
    observe.result(case, tokenizer.decode(tokens[0]))
    if not observe.cpu:
        share = torch.ocl.max_memory_allocated() / (LAYER_WEIGHTS * bits / 8 + OTHER_BYTES)
        print(f"{case}: the peak is {share:.2f} of the weights")
        assert share < 1.2 and not anygpu.stats()["host_fallbacks"]

torch.manual_seed(0)
config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], layers_to_transform=[28, 29])
model = peft.get_peft_model(model, config)
optimizer, losses = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], 0.1), []
for _ in range(3):
    loss = model(**prompt, labels=prompt.input_ids).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
    observe.step()
assert losses[-1] < losses[0]
observe.result("losses", losses, tolerance=1e-3)
