"""Whole models at batch 1 against the CPU, with seeded weights. scripts/check-gpu runs these.

The widths are those of the real models. Two layers of each kind have all their kernels.
"""

import copy

import anygpu
import pytest
import torch
import transformers as hf

# Of the result's norm. A 16-bit model is held against the float32 one with the same weights.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
LLAMA = {"hidden_size": 2048, "num_attention_heads": 32, "num_key_value_heads": 8}
DECODERS = {
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=2)),
    "llama": lambda: hf.LlamaForCausalLM(
        hf.LlamaConfig(num_hidden_layers=2, intermediate_size=8192, **LLAMA)
    ),
    "whisper": lambda: hf.WhisperForConditionalGeneration(
        hf.WhisperConfig(encoder_layers=2, decoder_layers=2)
    ),
    "t5": lambda: hf.T5ForConditionalGeneration(hf.T5Config(num_layers=2)),
}
ENCODERS = {
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(num_hidden_layers=2)),
    "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(num_hidden_layers=2, num_labels=1000)),
    "resnet": lambda: hf.ResNetForImageClassification(
        hf.ResNetConfig(depths=[2, 2, 2, 2], num_labels=1000)
    ),
}

pytestmark = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)


@pytest.fixture(autouse=True)
def all_on_device():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    before = anygpu.stats()
    with torch.no_grad():
        yield
    assert anygpu.stats()["kernels_launched"] > before["kernels_launched"]
    assert anygpu.stats()["host_fallbacks"] == before["host_fallbacks"]


def on_both(model, dtype):
    return copy.deepcopy(model.eval().to(dtype)).to("ocl"), model.float()


def given(model, tensor):
    return tensor.to(model.device, model.dtype if tensor.is_floating_point() else None)


def main_input(model):
    shapes = {"pixel_values": (1, 3, 224, 224), "input_features": (1, 80, 3000)}
    shape = shapes.get(model.main_input_name)
    return torch.randn(shape).bfloat16() if shape else torch.randint(1000, (1, 13))


def assert_near(found, expected, dtype):
    assert (found.cpu().float() - expected).norm() < TOLERANCES[dtype] * expected.norm()


@pytest.mark.parametrize("name", ENCODERS)
def test_it_predicts(name, dtype):
    models = on_both(ENCODERS[name](), dtype)
    x = main_input(models[0])
    assert_near(*(model(given(model, x)).logits for model in models), dtype)


def decode(model, source, pieces):
    """The next token's logarithmic probabilities after each piece, with a cache that grows."""
    key, state = "input_ids", {"use_cache": True}
    if model.config.is_encoder_decoder:
        key, state["encoder_outputs"] = (
            "decoder_input_ids",
            model.get_encoder()(given(model, source)),
        )
    for piece in pieces:
        output = model(**{key: given(model, piece)}, **state)
        state["past_key_values"] = output.past_key_values
        logarithms = output.logits[:, -1].float().softmax(-1).log()
        yield logarithms - logarithms.mean()
        yield logarithms.exp().sum()


@pytest.mark.parametrize("name", DECODERS)
def test_it_decodes(name, dtype):
    models = on_both(DECODERS[name](), dtype)
    source, pieces = main_input(models[0]), torch.randint(1000, (1, 9)).split([5, 1, 1, 1, 1], 1)
    for found, expected in zip(*(decode(m, source, pieces) for m in models), strict=True):
        assert_near(found, expected, dtype)
