"""Starts ComfyUI without its web server, and queues its default workflow, from text to image.

pip download -r requirements/comfyui_source.txt
pip install -r requirements/comfyui.txt
anygpu run --cuda-as-ocl comfyui_default.py
"""

import importlib
import sys
import time
from pathlib import Path

import numpy as np
import observe
from PIL import Image

WORKFLOW = {
    "load": ("CheckpointLoaderSimple", {"ckpt_name": "seeded.safetensors"}),
    "wanted": ("CLIPTextEncode", {"clip": ["load", 1], "text": "a red card on a table"}),
    "unwanted": ("CLIPTextEncode", {"clip": ["load", 1], "text": "blurred"}),
    "empty": ("EmptyLatentImage", {"width": 32, "height": 32, "batch_size": 1}),
    "sample": (
        "KSampler",
        {"model": ["load", 0], "positive": ["wanted", 0], "negative": ["unwanted", 0]}
        | {"latent_image": ["empty", 0], "seed": 1, "steps": 12, "cfg": 8.0, "denoise": 1.0}
        | {"sampler_name": "euler", "scheduler": "normal"},
    ),
    "decode": ("VAEDecode", {"samples": ["sample", 0], "vae": ["load", 2]}),
    "save": ("SaveImage", {"images": ["decode", 0], "filename_prefix": "card"}),
}


def write_checkpoint(path):
    """Stable Diffusion 1.5 with seeded weights, and with one level in its U-Net."""
    import torch
    from comfy.ldm.models.autoencoder import AutoencoderKL
    from comfy.ldm.modules.diffusionmodules.openaimodel import UNetModel
    from comfy.sd1_clip import SDClipModel
    from safetensors.torch import save_file

    unet = {"image_size": 32, "in_channels": 4, "out_channels": 4, "model_channels": 320}
    unet |= {"channel_mult": [1], "num_res_blocks": [1], "num_heads": 8, "context_dim": 768}
    unet |= {"transformer_depth": [1], "transformer_depth_output": [0, 0]}
    unet |= {"transformer_depth_middle": -1, "use_spatial_transformer": True, "legacy": False}
    vae = {"double_z": True, "z_channels": 4, "resolution": 256, "in_channels": 3, "out_ch": 3}
    vae |= {"ch": 128, "ch_mult": [1, 2, 4, 4], "num_res_blocks": 2, "attn_resolutions": []}
    parts = {
        "model.diffusion_model.": UNetModel(**unet),
        "first_stage_model.": AutoencoderKL(ddconfig=vae, embed_dim=4),
        "cond_stage_model.transformer.": SDClipModel().transformer,
    }
    torch.manual_seed(0)
    weights = {}
    for prefix, part in parts.items():
        for name, weight in part.named_parameters():
            if weight.ndim == 1:
                value = torch.full(weight.shape, float(name.endswith("weight")))
            else:
                value = (torch.rand(weight.shape) - 0.5) * 2 / weight[0].numel() ** 0.5
            weights[prefix + name] = value.half()
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(weights, path)


(source,) = (found for folder in sys.path for found in Path(folder).glob("*/vendor/ComfyUI"))
sys.path.insert(0, str(source))
sys.argv += [
    "--base-directory",
    ".",
    "--front-end-root",
    ".",
    "--database-url",
    "sqlite:///:memory:",
]
sys.argv += ["--disable-api-nodes", "--disable-all-custom-nodes"]
Path("custom_nodes").mkdir(exist_ok=True)
main = importlib.import_module("main")  # It reads the arguments, `--cpu` among them.
write_checkpoint(Path("models/checkpoints/seeded.safetensors"))
loop, server, _ = main.start_comfyui()
sys.modules["torch"].nn.modules.module.register_module_forward_hook(
    lambda module, *_: observe.step() if type(module).__name__ == "UNetModel" else None
)

prompt = {name: {"class_type": kind, "inputs": given} for name, (kind, given) in WORKFLOW.items()}
is_valid, error, outputs, _ = loop.run_until_complete(
    main.execution.validate_prompt("job", prompt, None)
)
assert is_valid, error
server.prompt_queue.put((0, "job", prompt, {}, outputs, {}))
while not (history := server.prompt_queue.get_history()):
    time.sleep(0.1)
assert history["job"]["status"]["completed"], history["job"]["status"]
pixels = np.asarray(Image.open("output/card_00001_.png"), float)
assert pixels.std() > 10, "the picture is flat"
observe.result("pixels", pixels, tolerance=1.5 / 255)  # Rounding to a byte may differ.
