"""PyTorch's optim_db against the CPU. A case is an optimizer in one type and one implementation:
the parameters and the state after four steps, for each of its configurations."""

import copy

import pytest
import torch
from torch.testing._internal.common_optimizers import optim_db
from torch_judge import FLOATS, Trial, chance_for, judge, some_of, type_name

OPTIMIZERS = {info.name: info for info in optim_db}
CASES = [
    pytest.param(name, way, dtype, id=f"{name}.{way}-{type_name(dtype)}")
    for name, info in OPTIMIZERS.items()
    for way in ("plain", *(way for way in info.supported_impls if way != "differentiable"))
    for dtype in FLOATS
]


def train(info, options, starts, goals, place):
    parameters, goals = [torch.nn.Parameter(x) for x in place(starts)], place(goals)
    optimizer = info.optim_cls(parameters, **copy.deepcopy(options))

    def closure():
        optimizer.zero_grad()
        loss = sum((x - goal).square().sum() for x, goal in zip(parameters, goals, strict=True))
        loss = -loss if options.get("maximize") else loss
        loss.backward()
        for x in parameters if info.only_supports_sparse_grads else []:
            x.grad = x.grad.to_sparse()
        return loss

    for _ in range(4):
        optimizer.step(closure)
    # How many steps a line search takes, and so what it keeps, depends on the last digit.
    kept = [] if info.step_requires_closure else [optimizer.state[x] for x in parameters]
    return parameters, [dict(sorted(state.items())) for state in kept]


@pytest.mark.parametrize(("name", "way", "dtype"), CASES)
def test_optimizer(name, way, dtype, request):
    if dtype == torch.float64:  # Or ASGD keeps its step size in float32, and has only its digits.
        torch.set_default_dtype(dtype)
        request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    info, chance = OPTIMIZERS[name], chance_for(name, dtype)
    starts = [torch.rand(shape).to(dtype) for shape in ((4, 6), (5, 3))]
    goals = [x + torch.rand_like(x) + 1 for x in starts]
    flags = {flag: flag == way for flag in info.supported_impls}
    judge(
        Trial(
            f"{one.desc} {one.kwargs}",
            lambda place, one=one: train(info, one.kwargs | flags, starts, goals, place),
            dtype=torch.bfloat16 if name == "Muon" else dtype,  # It computes so in every type.
        )
        for one in some_of(list(info.optim_inputs_func("cpu")), chance)
    )
