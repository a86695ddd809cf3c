"""The grouped product, with which transformers runs a mixture of experts."""

import itertools

import anygpu
import pytest
import torch
import transformers
from torch_counts import new_programs

ENDS = {
    "even": [24, 48, 72, 96],
    "skewed, with empty groups": [0, 1, 1, 96],
    "with rows left over": [33, 40, 70, 70],
    "few rows": [1, 1, 2, 4],
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("ends", ENDS.values(), ids=ENDS)
def test_each_group_meets_its_own_matrix_with_no_read(ends, dtype):
    torch.manual_seed(0)
    rows = 96 if ends[-1] > 4 else 4
    x, back = (torch.randint(-2, 3, (rows, 64)).to(dtype) for _ in range(2))
    matrices = torch.randint(-2, 3, (4, 64, 64)).to(dtype)
    groups = [slice(*pair) for pair in itertools.pairwise([0, *ends])]
    each = [x[group] @ matrix for group, matrix in zip(groups, matrices, strict=True)]
    expected = torch.cat([*each, torch.zeros_like(x[ends[-1] :])])
    sums = torch.stack([x[group].T @ back[group] for group in groups])
    x[ends[-1] :] = back[ends[-1] :] = torch.nan

    x, back, matrices = (one.to("ocl") for one in (x, back, matrices))
    offs, before = torch.tensor(ends, dtype=torch.int32, device="ocl"), anygpu.stats()
    found = [
        torch._grouped_mm(x, matrices, offs),
        torch._grouped_mm(matrices.mT, x.T, offs).T,
        torch._grouped_mm(x.T, back, offs),
    ]
    assert anygpu.stats()["bytes_downloaded"] == before["bytes_downloaded"]
    for ours, theirs in zip(found, [expected, expected, sums], strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=0)
    assert anygpu.stats()["kernels_launched"] > before["kernels_launched"]


def test_the_experts_weights_are_not_copied():
    x, matrices = torch.ones(64, 128).to("ocl"), torch.ones(4, 128, 512).to("ocl")
    offs = torch.tensor([5, 20, 50, 64], dtype=torch.int32, device="ocl")
    torch.ocl.synchronize()
    torch.ocl.reset_peak_memory_stats()
    before = torch.ocl.memory_allocated()
    assert torch._grouped_mm(x, matrices, offs).cpu().eq(128).all()
    assert torch.ocl.max_memory_allocated() - before < matrices.nbytes


def test_operands_that_do_not_fit_are_refused():
    x, matrices = torch.ones(8, 4, device="ocl"), torch.ones(2, 4, 4, device="ocl")
    with pytest.raises(RuntimeError, match="offsets are needed"):
        torch._grouped_mm(x, matrices)
    with pytest.raises(RuntimeError, match="an offset for each matrix"):
        torch._grouped_mm(x, matrices, torch.tensor([8], dtype=torch.int32, device="ocl"))


def test_one_plan_trains_every_routing():
    def losses(device):
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
        heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
        config = transformers.MixtralConfig(vocab_size=50, **sizes, **heads)
        model = transformers.MixtralForCausalLM(config).to(device)
        optimizer, found, programs = torch.optim.SGD(model.parameters(), 0.5), [], []
        for _ in range(6):
            optimizer.zero_grad()
            tokens = torch.randint(50, (2, 16)).to(device)
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            found.append(loss.item())
            programs.append(new_programs())
        return found, programs

    found, programs = losses("ocl")
    assert found == pytest.approx(losses("cpu")[0], rel=1e-5)
    assert programs[1] == programs[-1]
