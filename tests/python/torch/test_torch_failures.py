"""Every line that returned has happened, and no other: whatever fails or interrupts."""

import pytest
import torch

REFUSED_WRITES = {
    "assignment": lambda x, at: x.__setitem__(at, 5),
    "assignment to a view": lambda x, at: x[1:].__setitem__(at, 5),
    "index_put_": lambda x, at: x.index_put_([at], x[:2] + 1, accumulate=True),
    "index_add_": lambda x, at: x.index_add_(0, at, x[:2] + 1),
    "index_copy_": lambda x, at: x.index_copy_(0, at, x[:2] + 1),
    "index_fill_": lambda x, at: x.index_fill_(0, at, 5),
    "scatter_": lambda x, at: x.scatter_(0, at, 5),
    "scatter_reduce_": lambda x, at: x.scatter_reduce_(
        0, at, x[:2] + 9, "mean", include_self=False
    ),
    "put_": lambda x, at: x.put_(at, x[:2] + 1),
    "masked_scatter_": lambda x, at: x.masked_scatter_(x > 0, at),
    "division by zero": lambda x, at: x.floor_divide_(x - 2),
}


@pytest.mark.parametrize("write", REFUSED_WRITES.values(), ids=REFUSED_WRITES)
def test_a_refused_write_changes_nothing(all_on_device, write):
    x, other = torch.tensor([[1, 2, 3, 4], [0, 0, 0, 0]]).to("ocl").unbind()
    x.add_(1)
    write(x, torch.tensor([1, 9]).to("ocl"))
    other[torch.tensor([2]).to("ocl")] = 7
    with pytest.raises(RuntimeError, match="earlier"):
        x.cpu()
    assert (x.tolist(), other.tolist()) == ([2, 3, 4, 5], [0, 0, 7, 0])


def test_a_bad_index_is_raised_by_a_read_that_runs_nothing(all_on_device):
    table, good, bad = (torch.tensor(x).to("ocl") for x in ([1.0, 2.0], [1], [7]))
    refused = table[bad]
    torch.ocl.memory_allocated()
    taken = table[good]
    with pytest.raises(RuntimeError, match="out of range"):
        refused.cpu()
    assert taken.item() == 2


def test_a_batch_with_a_bad_label_leaves_the_weights_alone(all_on_device):
    def trained(device, batches):
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 3).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for label in batches:
            optimizer.zero_grad()
            logits = model(torch.ones(1, 2, device=device))
            loss = torch.nn.functional.cross_entropy(logits, torch.tensor([label]).to(device))
            loss.backward()
            optimizer.step()
            if label == 3:
                with pytest.raises(RuntimeError, match="out of range"):
                    loss.item()
        return model.state_dict()

    ours, theirs = trained("ocl", [0, 1, 3, 2]), trained("cpu", [0, 1, 2])
    torch.testing.assert_close(ours, theirs, check_device=False)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.LBFGS])
def test_a_bad_index_in_a_closure_leaves_the_weights_alone(all_on_device, kind):
    def closure():
        optimizer.zero_grad()
        loss = weight[index].square().sum()
        loss.backward()
        return loss

    weight, index = torch.nn.Parameter(torch.ones(3).to("ocl")), torch.tensor([1, 3]).to("ocl")
    optimizer = kind([weight], 0.25)
    for step in (lambda: optimizer.step(closure), lambda: optimizer.step(closure=closure)):
        with pytest.raises(RuntimeError, match="out of range"):
            step().item()
        assert weight.tolist() == [1, 1, 1]
    index -= 1
    optimizer.step(closure)
    assert weight[0] == weight[2] < weight[1] == 1


def test_an_operator_turns_no_error_into_a_value(monkeypatch):
    x = torch.ones(3, 1, 7, dtype=torch.int16, device="ocl")
    monkeypatch.setattr("anygpu._core.lower", lambda: None)
    with pytest.raises(RuntimeError, match=r"aten\.eq"):
        _ = x == 0


OUT_OF_MEMORY = """
import pytest, torch, anygpu

MEGABYTE = 2**18
refused = lambda: pytest.raises(torch.OutOfMemoryError, match="MiB")

def too_large():
    x = torch.ones(8192, 8, device="ocl")
    return x @ x.T

# Writes before and after the op stand. One that depends on it does not happen.
before, after, table = (torch.zeros(4).to("ocl") for _ in range(3))
index, dependent = torch.tensor([1]).to("ocl"), torch.zeros(4, device="ocl")
before.add_(7)
dependent.add_(2)
large = too_large()
dependent.copy_(large[index][0, :4])
target = torch.zeros(4, device="ocl").add_(large[0, :4])
after[index] = 3
with refused():
    before.cpu()
assert [x.tolist() for x in (before, after, dependent)] == [[7] * 4, [0, 3, 0, 0], [2] * 4]
for use in (large.cpu, target.cpu, lambda: target + 1):
    with refused():
        use()

# Where no write is lost, only a use of the result or a wait for all work fails.
large = too_large()
assert before.add_(1).tolist() == [8] * 4
torch.ocl.empty_cache()
with refused():
    torch.ocl.synchronize()
torch.ocl.synchronize()

# An optimizer takes no step after a backward pass that did not fit.
weight = torch.nn.Parameter(torch.ones(4).to("ocl"))
optimizer = torch.optim.SGD([weight], 0.5, weight_decay=1)
weight.register_hook(lambda back: kept.append(too_large()) or back + kept[0][0, :4])
kept = []
weight.sum().backward()
with refused():
    optimizer.step()
assert weight.tolist() == [1] * 4

# These fit one after the other, and not as one program.
old = [torch.ones(20 * MEGABYTE).to("ocl") for _ in range(2)]
torch.ocl.synchronize()
new = [old.pop().flip(0) + 1 for _ in range(2)]
assert [x[-1].item() for x in new] == [2, 2]
del new
filled = torch.ones(40 * MEGABYTE).to("ocl").fill_(3)
assert filled[-1].item() == 3
assert not anygpu.stats()["host_fallbacks"]
"""


def test_out_of_memory_fails_only_the_op_that_cannot_run(python):
    python("-c", OUT_OF_MEMORY, ANYGPU_MEMORY_LIMIT="64M")


DRIVER_FAULTS = """
import os, pathlib, pytest, torch

def inject(**settings):
    for name, value in settings.items():
        (pathlib.Path(os.environ["FAULT_FILES"]) / name).write_text(value)

x, other = torch.zeros(4).to("ocl"), torch.ones(4).to("ocl")
inject(replace="cosh(", by="nonsense(")
x.add_(7)
x.cosh_()
other.add_(1)
with pytest.raises(RuntimeError, match=r"(?s)could not build.*in cosh"):
    x.cpu()
assert (x.tolist(), other.tolist()) == ([7] * 4, [2] * 4)

inject(fault="lost")
x.add_(7)
for _ in range(2):
    with pytest.raises(RuntimeError):
        x.cpu()
"""


def test_a_kernel_that_does_not_build_fails_alone_and_a_lost_device_is_told(install_driver, python):
    install_driver()
    python("-c", DRIVER_FAULTS)


INTERRUPTS = """
import io, random, signal, torch

def interrupt(_number, _frame):
    signal.raise_signal(signal.SIGINT)

def step():
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, interrupt)
layers = torch.nn.Linear(8, 8), torch.nn.SiLU(), torch.nn.Linear(8, 1)
model, x, first = torch.nn.Sequential(*layers), torch.randn(4, 8), None
chance, seconds = random.Random(0), 0.001
while first is None:  # From opening the device to the first result.
    try:
        seconds *= 1.3
        signal.setitimer(signal.ITIMER_REAL, seconds)
        x = x.to("ocl")
        first = model.to("ocl")(x).square().mean().item()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        torch.set_grad_enabled(True)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
count, returned = torch.zeros((), device="ocl"), 0
for trial in range(60):
    try:
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.0001, 0.01))
        while True:
            count.add_(1)
            returned += 1
            step()
    except KeyboardInterrupt:
        torch.set_grad_enabled(True)
    assert count.item() - returned in (0, 1)
    returned = count.item()
torch.save(model.state_dict(), io.BytesIO())
step()
assert model(x).square().mean().item() < first
"""


def test_training_goes_on_after_interrupts_at_any_moment(python):
    python("-c", INTERRUPTS)


INTERRUPTED_COMPILE = """
import _thread, operator, signal, torch, anygpu

def flush_with_ctrl_c_pending():
    # No bytecode runs between the two calls, so it is the compiler that finds the signal.
    list(map(operator.call, [_thread.interrupt_main, anygpu._core.flush]))

x = torch.ones(4).to("ocl")
signal.signal(signal.SIGINT, lambda *_: print(x[0].item()))
x.add_(1)
flush_with_ctrl_c_pending()
signal.signal(signal.SIGINT, signal.default_int_handler)
x.mul_(3)
launched = anygpu.stats()["kernels_launched"]
try:
    flush_with_ctrl_c_pending()
except KeyboardInterrupt as error:
    print(error.__context__, anygpu.stats()["kernels_launched"] - launched, x[0].item())
"""


def test_an_interrupted_compile_loses_nothing_and_a_handler_may_read_tensors(python):
    assert python("-c", INTERRUPTED_COMPILE).stdout == "2.0\nNone 0 6.0\n"
