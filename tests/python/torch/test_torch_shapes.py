"""Programs whose shapes keep changing. What a new shape costs is counted, not timed."""

import copy
import resource
import sys
from pathlib import Path

import anygpu
import pytest
import torch
import transformers
from torch import nn


def counts():
    stats = anygpu.stats()
    return {
        "plans": stats["programs_compiled"] + stats["programs_loaded"],
        "kernels": stats["kernels_built"] + stats["kernels_loaded"],
        "allocations": stats["allocations"],
        "launches": stats["kernels_launched"],
    }


def cost_of(work):
    before = counts()
    work()
    return {name: count - before[name] for name, count in counts().items()}


def on_both(model):
    return {"cpu": model, "ocl": copy.deepcopy(model).to("ocl")}


def test_padded_batches_train_as_on_the_cpu_and_soon_need_no_compile():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=2, **sizes, **no_dropout)
    models = on_both(transformers.BertForSequenceClassification(config))
    optimizers = {name: torch.optim.SGD(one.parameters(), 0.02) for name, one in models.items()}

    def train(lengths):
        for length in lengths:
            ids, labels = torch.randint(1, 50, (2, length)), torch.tensor([0, 1])
            ids[0, length // 2 :] = 0
            losses = []
            for name, model in models.items():
                optimizers[name].zero_grad()
                given = ids.to(name)
                loss = model(given, attention_mask=given > 0, labels=labels.to(name)).loss
                loss.backward()
                optimizers[name].step()
                losses.append(loss.item())
            assert abs(losses[0] - losses[1]) < 1e-5

    lengths = (torch.randperm(110) + 5).tolist()
    train(lengths[:10])
    cost = cost_of(lambda: train(lengths[10:]))
    assert cost["launches"] > 0
    assert cost["plans"] == cost["kernels"] == 0
    assert cost["allocations"] <= 20
    for ours, theirs in zip(models["ocl"].parameters(), models["cpu"].parameters(), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs)


def test_generating_soon_needs_no_compile():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=2, **sizes)
    models, prompt = (
        on_both(transformers.LlamaForCausalLM(config).eval()),
        torch.tensor([[3, 4, 5]]),
    )
    after_each_token = []

    def watch(_ids, scores):
        after_each_token.append(counts())
        return scores

    def generate(name, **more):
        lengths = {"min_new_tokens": 111, "max_new_tokens": 111}
        details = {"output_logits": True, "return_dict_in_generate": True}
        outcome = models[name].generate(prompt.to(name), **lengths, **details, **more)
        return torch.cat([one.cpu() for one in outcome.logits])

    torch.testing.assert_close(generate("ocl", logits_processor=[watch]), generate("cpu"))
    tenth, last = after_each_token[10], after_each_token[-1]
    assert last["launches"] > tenth["launches"]
    assert (last["plans"], last["kernels"]) == (tenth["plans"], tenth["kernels"])


def test_tokens_keep_their_head_starts_after_texts_have_ended():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=2, **sizes)
    models = on_both(transformers.LlamaForCausalLM(config).eval())
    prompt, lengths = torch.tensor([[3, 4, 5]]), {"min_new_tokens": 24, "max_new_tokens": 24}
    expected = models["cpu"].generate(prompt, **lengths)
    for _ in range(5):
        before = anygpu.stats()["head_starts"]
        assert models["ocl"].generate(prompt.to("ocl"), **lengths).cpu().equal(expected)
    assert anygpu.stats()["head_starts"] >= before + 12


def test_a_cache_that_grows_from_one_token_has_head_starts():
    layers = [torch.eye(4).to("ocl") for _ in range(32)]
    caches, tokens = [torch.ones(1, 4).to("ocl")] * 32, torch.ones(2).to("ocl")
    before = anygpu.stats()["head_starts"]
    for _ in range(8):
        x = tokens[-1:].expand(1, 4)
        for number, weight in enumerate(layers):
            caches[number] = torch.cat([caches[number], x @ weight])
            x = caches[number].mean(0, keepdim=True)
        tokens = torch.cat([tokens, x[0, :1]])
        assert tokens.cpu().eq(1).all()
    assert anygpu.stats()["head_starts"] >= before + 2


def test_pictures_of_any_size_soon_need_no_compile():
    torch.manual_seed(0)
    halving = [nn.Conv2d(4, 4, 3, 2, 1), nn.MaxPool2d(3, 2, 1), nn.Conv2d(4, 4, 3, 2, 1)]
    models = on_both(nn.Sequential(*halving).requires_grad_(False))

    def run(count):
        for _ in range(count):
            x = torch.rand(1, 4, *torch.randint(40, 120, (2,)).tolist())
            torch.testing.assert_close(models["ocl"](x.to("ocl")).cpu(), models["cpu"](x))

    run(10)
    cost = cost_of(lambda: run(30))
    assert cost["launches"] > 0
    assert cost["plans"] == 0


def test_a_strided_shortcut_trains_on_pictures_of_any_size():
    torch.manual_seed(0)
    models = on_both(nn.Sequential(nn.Conv2d(4, 4, 1), nn.Conv2d(4, 8, 1, 2)))

    def run(count):
        for _ in range(count):
            x = torch.rand(2, 4, *torch.randint(20, 60, (2,)).tolist())
            ours, theirs = (
                torch.autograd.grad(models[on](x.to(on)).square().mean(), models[on].parameters())
                for on in ("ocl", "cpu")
            )
            torch.testing.assert_close(ours, theirs, check_device=False, rtol=1e-4, atol=1e-5)

    run(10)
    cost = cost_of(lambda: run(20))
    assert cost["launches"] > 0
    assert cost["plans"] == 0


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_a_thousand_lengths():
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU()).to("ocl")

    def run(lengths):
        for n in lengths:
            model(torch.ones(n, 8).to("ocl")).softmax(0).sum().item()

    run(range(2000, 1000, -1))  # The caches fill.
    before = resident_bytes(), anygpu.stats()["bytes_in_use"]
    cost = cost_of(lambda: run(range(1000, 2, -1)))
    assert cost["launches"] > 0
    assert cost["plans"] == 0
    assert resident_bytes() - before[0] < 8 << 20
    assert anygpu.stats()["bytes_in_use"] <= before[1]


def test_sizes_that_depend_on_data_soon_need_no_compile():
    def run(rounds):
        for _ in range(rounds):
            x, limit = torch.rand(200, 4), 0.1 + 0.8 * torch.rand(()).item()
            ours, theirs = (y[y[:, 0] > limit].cumsum(1).mean(0) for y in (x.to("ocl"), x))
            torch.testing.assert_close(ours.cpu(), theirs)

    run(10)
    assert cost_of(lambda: run(10))["plans"] == 0


def test_ops_that_never_repeat_run_in_segments_that_do():
    layers = on_both(nn.Linear(8, 8).requires_grad_(False))

    def run(rounds):
        for _ in range(rounds):
            x, choices = torch.randn(3, 8), torch.randint(3, (12,)).tolist()
            results = []
            for name, layer in layers.items():
                y = x.to(name)
                for choice in choices:
                    y = (torch.relu, torch.tanh, torch.sin)[choice](layer(y))
                results.append(y.cpu())
            torch.testing.assert_close(results[1], results[0])

    run(40)
    assert cost_of(lambda: run(30))["plans"] == 0


def test_writes_of_changing_shapes_reach_every_view_and_spare_the_old_values():
    for rows in range(3, 9):
        results = []
        for device in ("cpu", "ocl"):
            table = torch.arange(rows * 4.0).reshape(rows, 4).to(device)
            weight, column, before = torch.eye(4).flip(0).to(device), table[:, 1], table.clone()
            for row in range(3):
                table[row] = (table @ weight)[row + 1 - 3] + 1
                column.mul_(2)
            results.append(torch.cat([table, before, column[:, None]], 1).cpu())
        torch.testing.assert_close(results[1], results[0], rtol=0, atol=0)
