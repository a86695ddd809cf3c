"""PyTorch's module_db against the CPU. A case is a module in one type, in training or not: its
results, the gradients of its inputs and parameters, and its buffers afterwards."""

import copy
import re

import pytest
import torch
from torch.testing._internal.common_modules import ModuleErrorEnum, module_db
from torch.utils._pytree import tree_map
from torch_judge import (
    FLOATS,
    Trial,
    chance_for,
    gradients,
    judge,
    judge_errors,
    some_of,
    tensors_in,
    type_name,
)

MODULES = {info.name: info for info in module_db}
CASES = [
    pytest.param(name, mode == "train", dtype, id=f"{name}.{mode}-{type_name(dtype)}")
    for name, info in MODULES.items()
    for mode in (("train", "eval") if info.train_and_eval_differ else ("train",))
    for dtype in FLOATS
]


def built(info, sample, dtype):
    module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
    module.to(dtype)
    for part in module.modules():  # The device draws other numbers than the CPU.
        if isinstance(part, torch.nn.Dropout):
            part.p = 0.0
        if isinstance(getattr(part, "dropout", None), float):
            part.dropout = 0.0
    return module


def run(module, sample, dtype, place):
    module = copy.deepcopy(module).to(place.device, place.dtype(dtype))
    call = sample.forward_input
    # A packed sequence keeps its batch sizes on the CPU.
    is_packed = lambda x: isinstance(x, torch.nn.utils.rnn.PackedSequence)  # noqa: E731
    given, options = tree_map(
        lambda x: x._replace(data=place(x.data)).to(place.device) if is_packed(x) else place(x),
        (call.args, call.kwargs),
        is_leaf=is_packed,
    )
    result = module(*given, **options)
    inputs = [*tensors_in((given, options)), *module.parameters()]
    return result, gradients(result, inputs, dtype), list(module.buffers())


@pytest.mark.parametrize(("name", "training", "dtype"), CASES)
def test_module(name, training, dtype):
    info, chance, trials = MODULES[name], chance_for(name, dtype), []
    samples = info.module_inputs_func(info, "cpu", dtype, requires_grad=True, training=training)
    for sample in some_of([s for s in samples if s.forward_input is not None], chance):
        module = built(info, sample, dtype).train(training)
        if info.is_lazy:  # Its weights are drawn once, on the CPU.
            try:
                module(*sample.forward_input.args, **sample.forward_input.kwargs)
            except RuntimeError:
                continue
        trials.append(
            Trial(
                f"{sample.desc} {re.sub(r'[ ]+', ' ', repr(module))[:150]}",
                lambda place, module=module, sample=sample: run(module, sample, dtype, place),
                is_drawn=training and ("Dropout" in name or "RReLU" in name),
                dtype=dtype,
            )
        )
    judge(trials)


@pytest.mark.parametrize(
    "name", [n for n, info in MODULES.items() if info.module_error_inputs_func]
)
def test_errors(name):
    info = MODULES[name]
    chance_for(name)

    def refused(sample, place):
        made, call = sample.constructor_input, sample.forward_input
        module = info.module_cls(*made.args, **made.kwargs).to(place.device)
        return module(*place(call.args), **place(call.kwargs))

    errors = info.module_error_inputs_func(info, "cpu", torch.float32, False, training=True)
    judge_errors(
        Trial(str(error.error_regex), lambda place, e=error: refused(e.module_error_input, place))
        for error in errors
        if error.error_on == ModuleErrorEnum.FORWARD_ERROR
    )
