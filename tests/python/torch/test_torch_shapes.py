"""Programs whose shapes keep changing. What a new shape costs is counted, not timed."""

import copy

import anygpu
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


def test_padded_batches_train_as_on_the_cpu_and_soon_need_no_new_kernel():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=4, **sizes, **no_dropout)
    models = on_both(transformers.BertForSequenceClassification(config))
    optimizers = {name: torch.optim.SGD(one.parameters(), 0.1) for name, one in models.items()}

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

    # In the seventeenth step, the segments whose shapes never change get kernels of their own.
    order = (torch.randperm(32) + 20).tolist()
    train(order[:18])
    lengths = order[18:]
    cost = cost_of(lambda: train(lengths))
    assert cost["launches"] > 0
    assert cost["kernels"] <= 5
    # The layers share their segments: a new length compiles one layer, not four.
    assert cost["plans"] <= 25 * len(lengths)
    assert cost["allocations"] <= 2 * len(lengths)
    for ours, theirs in zip(models["ocl"].parameters(), models["cpu"].parameters(), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs)


def test_a_growing_cache_compiles_only_attention_for_each_token():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=3, **sizes)
    models = on_both(transformers.LlamaForCausalLM(config).eval())
    caches = {name: transformers.DynamicCache() for name in models}

    @torch.no_grad()
    def decode(tokens):
        for token in tokens:
            theirs, ours = (
                model(torch.tensor([[token]]).to(name), past_key_values=caches[name]).logits.cpu()
                for name, model in models.items()
            )
            torch.testing.assert_close(ours, theirs)

    decode(range(25))
    cost = cost_of(lambda: decode(range(25, 50)))
    assert cost["launches"] > 0
    assert cost["kernels"] <= 5
    assert cost["plans"] <= 2 * 25


def test_a_shape_that_settles_runs_as_one_program():
    model = nn.Sequential(*[nn.Linear(8, 8) for _ in range(5)]).to("ocl").requires_grad_(False)

    def programs_for(rows):
        before = anygpu.stats()["programs_run"]
        assert model(torch.ones(rows, 8).to("ocl")).cpu().shape == (rows, 8)
        return anygpu.stats()["programs_run"] - before

    assert [programs_for(rows) for rows in (3, 4, 5)][-1] == 5
    assert [programs_for(5) for _ in range(17)][-1] == 1


def test_writes_in_segments_reach_every_view_and_spare_the_old_values():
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
