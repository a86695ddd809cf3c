"""Runs one of today's models at its real size, with seeded weights, and prints a line of JSON.

Give it the memory of a small card: ANYGPU_MEMORY_LIMIT=3500M python small_card.py llama_3b
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from typing import Any

os.environ["_ANYGPU_TORCH"] = "1"
os.environ.setdefault("ANYGPU_TUNE", "off")

import anygpu
import torch

Size = Callable[[int, int], int]
Step = Callable[[], Any]


def _floats(*shape: int) -> Any:
    return torch.randn(shape, device="ocl").half()


def _seeded(make: Callable[[], Any], in_4_bits: bool = False) -> Any:
    """In float16, made on the device a tensor at a time."""
    with torch.device("meta"):
        model = make().half().eval()
    for name, module in list(model.named_modules()):
        if in_4_bits and type(module) is torch.nn.Linear:
            if name != "lm_head" or not model.config.tie_word_embeddings:
                model.set_submodule(name, _in_4_bits(*module.weight.shape))
            continue
        for key, old in list(module.named_parameters(recurse=False)):
            new = _floats(*old.shape) * (old[0].numel() ** -0.5 if old.dim() > 1 else 0.01)
            new += old.dim() == 1 and key == "weight"
            setattr(module, key, torch.nn.Parameter(new, requires_grad=False))
            torch.ocl.synchronize()
        for key, old in list(module.named_buffers(recurse=False)):
            counts = torch.arange(old.numel(), device="ocl").view(old.shape)
            setattr(module, key, 0.8**counts if old.is_floating_point() else counts)
    return model


def _in_4_bits(n: int, k: int) -> Any:
    import bitsandbytes

    options = {"quant_type": "nf4", "compress_statistics": True}
    layer = bitsandbytes.nn.Linear4bit(k, n, False, torch.float16, device="meta", **options)
    weights = bitsandbytes.nn.Params4bit(_floats(n, k) * k**-0.5, False, module=layer, **options)
    layer.weight = weights.to("ocl")
    torch.ocl.synchronize()
    return layer


def _llama(size: Size, layers: int, heads: int, head: int, inner: int, is_tied: bool) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=size(128256, 512),
        hidden_size=heads * size(head, 8),
        intermediate_size=size(inner, 256),
        num_hidden_layers=size(layers, 2),
        num_attention_heads=heads,
        num_key_value_heads=8,
        tie_word_embeddings=is_tied,
    )
    model = _seeded(lambda: LlamaForCausalLM(config), in_4_bits=True)
    if is_tied:
        model.lm_head.weight = model.model.embed_tokens.weight
    return model


def _decoding(model: Any, context: int) -> Step:
    """A step is one sampled token."""
    with torch.no_grad():
        outputs = [model(torch.randint(500, (1, context), device="ocl"), logits_to_keep=1)]

    def step() -> Any:
        last = outputs.pop()
        token = last.logits[:, -1].float().softmax(-1).multinomial(1)
        with torch.no_grad():
            outputs.append(model(token, past_key_values=last.past_key_values))
        return outputs[0].logits.max()

    return step


def _lora(size: Size) -> Step:
    from peft import LoraConfig, get_peft_model

    model = _llama(size, 16, 32, 64, 8192, True)
    model.is_loaded_in_4bit = True
    model = get_peft_model(model, LoraConfig(r=8, target_modules=["q_proj", "v_proj"])).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-3)
    tokens = torch.randint(500, (1, size(512, 16)), device="ocl")

    def step() -> Any:
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _vae(size: Size) -> Any:
    from diffusers import AutoencoderKL

    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
    }
    widths = [size(width, 32) for width in (128, 256, 512, 512)]
    return _seeded(
        lambda: AutoencoderKL(block_out_channels=widths, layers_per_block=size(2, 1), **blocks)
    )


def _large_picture(size: Size) -> Step:
    """In float32, as SDXL's pipeline decodes."""
    vae, latent = _vae(size).float(), _floats(1, 4, size(128, 4), size(128, 4)).float()
    return lambda: vae.decode(latent).sample.std()


def _stable_diffusion(size: Size) -> Step:
    """A step is a picture: the text encoder, 20 steps with and without the prompt, and the VAE."""
    from diffusers import DDIMScheduler, UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel

    config = CLIPTextConfig(
        hidden_size=size(768, 48),
        intermediate_size=size(3072, 64),
        num_attention_heads=12,
        num_hidden_layers=size(12, 1),
    )
    widths = [size(width, 32) for width in (320, 640, 1280, 1280)]
    encoder, vae = _seeded(lambda: CLIPTextModel(config)), _vae(size)
    unet = _seeded(
        lambda: UNet2DConditionModel(
            cross_attention_dim=config.hidden_size,
            block_out_channels=widths,
            layers_per_block=size(2, 1),
        )
    )
    scheduler, tokens = DDIMScheduler(), torch.randint(500, (2, 77), device="ocl")
    noise = _floats(1, 4, size(64, 8), size(64, 8))

    def step() -> Any:
        text, latent = encoder(tokens).last_hidden_state, noise
        scheduler.set_timesteps(size(20, 2), device="ocl")
        for time_left in scheduler.timesteps:
            plain, led = unet(torch.cat([latent] * 2), time_left, text).sample.chunk(2)
            latent = scheduler.step(plain + 7.5 * (led - plain), time_left, latent).prev_sample
        return vae.decode(latent).sample.float().std()

    return step


def _sdxl_unet(size: Size) -> Step:
    from diffusers import UNet2DConditionModel

    settings = {
        "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"],
        "block_out_channels": [size(width, 32) for width in (320, 640, 1280)],
        "transformer_layers_per_block": [1, size(2, 1), size(10, 1)],
        "attention_head_dim": [size(heads, 2) for heads in (5, 10, 20)],
        "cross_attention_dim": 2048,
        "use_linear_projection": True,
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 256,
        "projection_class_embeddings_input_dim": 2816,
    }
    unet = _seeded(lambda: UNet2DConditionModel(**settings))
    latent, text = _floats(2, 4, size(128, 8), size(128, 8)), _floats(2, 77, 2048)
    added = {"text_embeds": _floats(2, 1280), "time_ids": _floats(2, 6)}
    return lambda: unet(latent, 500, text, added_cond_kwargs=added).sample.float().std()


# With the steps that are not timed, and those that are.
ROWS: dict[str, tuple[Callable[[Size], Step], int, int]] = {
    "llama_3b": (
        lambda size: _decoding(_llama(size, 28, 24, 128, 8192, True), size(2048, 20)),
        8,
        32,
    ),
    "llama_8b": (
        lambda size: _decoding(_llama(size, 32, 32, 128, 14336, False), size(128, 20)),
        8,
        4,
    ),
    "stable_diffusion": (_stable_diffusion, 3, 2),
    "sdxl_unet": (_sdxl_unet, 2, 2),
    "vae_1024": (_large_picture, 2, 2),
    "lora_1b": (_lora, 4, 8),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("--small", action="store_true", help="small models, to rehearse")
    parser.add_argument("--waits", action="store_true", help="for a line of input before it times")
    options = parser.parse_args()
    torch.manual_seed(0)
    make, untimed, timed = ROWS[options.row]
    step = make(lambda real, small: small if options.small else real)
    results = [step().item() for _ in range(untimed)]
    if options.waits:
        input("ready\n")
    before, start = anygpu.stats(), time.perf_counter()
    results += [step().item() for _ in range(timed)]
    report = {"row": options.row, "device": torch.ocl.get_device_name()}
    report |= {"ms": round(1e3 * (time.perf_counter() - start) / timed, 1)}
    for name in (
        "kernels_launched",
        "bytes_touched",
        "bytes_uploaded",
        "programs_compiled",
        "host_fallbacks",
    ):
        report[name] = (anygpu.stats()[name] - before[name]) / timed
    report |= {"held": torch.ocl.memory_allocated(), "peak": torch.ocl.max_memory_allocated()}
    print(json.dumps(report | {"first": results[0], "last": results[-1]}))


if __name__ == "__main__":
    main()
