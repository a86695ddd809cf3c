"""Whole networks against the CPU. Those with pretrained weights are in tests/conformance."""

import copy

import anygpu
import pytest
import torch
import transformers
from anygpu._bench.torch import build, compare_with_cpu

pytestmark = pytest.mark.usefixtures("all_on_device")


def test_resnet_has_the_cpus_logits_and_gradients():
    model, _ = build("resnet18")
    found = compare_with_cpu(model, torch.randn(4, 3, 32, 32), torch.arange(4))
    assert found["logits"].holds, found
    assert found["gradients"].holds, found


def small_gpt2():
    torch.manual_seed(0)
    sizes = {"n_layer": 1, "n_head": 2, "n_embd": 32, "vocab_size": 96, "initializer_range": 0.3}
    config = transformers.GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)
    return transformers.GPT2LMHeadModel(config).eval()


def test_gpt2_writes_the_cpus_text_and_stops_building():
    model, prompt = small_gpt2(), torch.tensor([[5, 9, 2]])
    expected = model.generate(prompt, max_new_tokens=40, do_sample=False)
    model.to("ocl").generate(prompt.to("ocl"), max_new_tokens=20, do_sample=False)
    before = anygpu.stats()
    text = model.generate(prompt.to("ocl"), max_new_tokens=40, do_sample=False)
    assert text.tolist() == expected.tolist()
    made = sum(anygpu.stats()[k] - before[k] for k in ("kernels_built", "kernels_loaded"))
    assert made < 20


def test_gpt2_fine_tunes_with_its_weights_tied():
    original, tokens, weights = small_gpt2(), torch.randint(96, (2, 8)), []
    for device in ("ocl", "cpu"):
        model = copy.deepcopy(original).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(2):
            optimizer.zero_grad()
            model(tokens.to(device), labels=tokens.to(device)).loss.backward()
            optimizer.step()
        assert model.lm_head.weight is model.transformer.wte.weight
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights, check_device=False, rtol=1e-4, atol=1e-5)
