"""Draws with a tiny Stable Diffusion: on the card, and under each kind of offload.

pip install -r requirements/accelerate.txt
pip install -r requirements/diffusers.txt
anygpu run --cuda-as-ocl hf_diffusers.py
"""

import gc

import observe
import torch
from diffusers import (
    AutoencoderKL,
    EulerDiscreteScheduler,
    StableDiffusionPipeline,
    UNet2DConditionModel,
)
from transformers import AutoTokenizer, CLIPTextConfig, CLIPTextModel


def pipeline():
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2", model_max_length=8)
    tokenizer.pad_token = tokenizer.eos_token
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    text = CLIPTextConfig(**sizes, vocab_size=len(tokenizer), num_hidden_layers=1)
    unet = UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(32,),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D",),
        up_block_types=("CrossAttnUpBlock2D",),
        cross_attention_dim=16,
        norm_num_groups=4,
    )
    return StableDiffusionPipeline(
        vae=AutoencoderKL(block_out_channels=(32,), norm_num_groups=4).eval(),
        text_encoder=CLIPTextModel(text).eval(),
        tokenizer=tokenizer,
        unet=unet.eval(),
        scheduler=EulerDiscreteScheduler(steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def by_groups(**options):
    return lambda pipe: pipe.enable_group_offload(torch.device("cuda"), **options)


PLACEMENTS = {
    "model offload": lambda pipe: pipe.enable_model_cpu_offload(),
    "sequential offload": lambda pipe: pipe.enable_sequential_cpu_offload(),
    "blocks": by_groups(offload_type="block_level", num_blocks_per_group=1),
    "leaves, with a stream": by_groups(offload_type="leaf_level", use_stream=True),
    "on disk": by_groups(offload_type="leaf_level", offload_to_disk_path="offloaded"),
    "on the card": lambda pipe: pipe.to("cuda"),
}


def on_step(_pipe, _step, _time, values):
    values["latents"].cpu()
    observe.step()
    return values


for case, place in PLACEMENTS.items():
    pipe = pipeline()
    models = pipe.text_encoder, pipe.unet, pipe.vae
    sizes = [sum(weight.nbytes for weight in model.parameters()) for model in models]
    if not observe.cpu:
        place(pipe)
    options = {"generator": torch.Generator().manual_seed(1), "callback_on_step_end": on_step}
    images = pipe("a red card", num_inference_steps=4, output_type="np", **options).images
    observe.result(case, images, tolerance=1e-3)
    if not observe.cpu:
        gc.collect()
        held = torch.cuda.memory_allocated()
        print(f"{case}: the card holds {held} bytes, and the models have {sizes}")
        assert held >= sum(sizes) if case == "on the card" else held < min(sizes) / 4
