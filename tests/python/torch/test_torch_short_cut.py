"""Calls that were seen before reach the tape with no Python, and give what they gave at first."""

import contextlib
import sys

import anygpu
import pytest
import torch
from anygpu import _core
from torch.nn import functional
from torch_counts import new_programs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the symbols are those of Linux")


@contextlib.contextmanager
def without_python():
    before = _core.call_counts()
    yield
    after = _core.call_counts()
    assert after["python_calls"] == before["python_calls"]
    assert after["short_cuts"] > before["short_cuts"]


def many_kinds_of_call(x, whole, number):
    weight = torch.full((4,), number, device=x.device)
    written = x.clone()
    assert written.add_(x, alpha=number) is written
    written[:, 1:3] = whole[:, :2]
    return [
        written,
        x * number,
        whole * int(number),
        whole * number,
        x.add(whole),
        x.add(whole, alpha=number),
        x.div(number, rounding_mode="floor"),
        x.div(number, rounding_mode="trunc"),
        functional.hardtanh(x, -1, number),
        functional.layer_norm(x, (4,), weight),
        *x.max(1, keepdim=True),
        *x.max(1),
        torch.cat([x, x.flip(0)] * 10),
        x.t().half(),
        x[whole[0] % 3],
        x @ x.t(),
    ]


def test_known_calls_need_no_python_and_take_their_own_numbers(all_on_device):
    x, whole = torch.randn(3, 4) * 9, torch.arange(12).view(3, 4)
    moved = x.to("ocl"), whole.to("ocl")
    first = many_kinds_of_call(*moved, 2.5)
    many_kinds_of_call(*moved, 2.5)  # Only an op's first call tells which arguments are numbers.
    with without_python():
        again = many_kinds_of_call(*moved, 2.5)
    other = many_kinds_of_call(*moved, 3.5)
    torch.testing.assert_close(again, first, rtol=0, atol=0)
    expected = many_kinds_of_call(x, whole, 2.5), many_kinds_of_call(x, whole, 3.5)
    torch.testing.assert_close((again, other), expected, check_device=False, check_stride=True)


def test_calls_that_only_look_alike_are_told_apart(all_on_device):
    def calls(x, y, z):
        scalar = torch.tensor(2.0, dtype=torch.float64)
        whole = x[0, 0].int()
        return [
            *(x - x, x - y, x - y.t(), x[0] - x[1], x[0] - x[2]),
            *(whole * 2, whole * 2.0, whole * scalar, whole * True),
            *(z + z, z.conj() + z, z.imag + 1, z.conj().imag + 1),
        ]

    given = torch.randn(3, 3) * 9, torch.randn(3, 3), torch.randn(3, dtype=torch.complex64)
    moved = [one.to("ocl") for one in given]
    torch.testing.assert_close(
        [calls(*moved), calls(*moved)], [calls(*given)] * 2, check_device=False
    )


def test_rows_at_ever_new_offsets_need_no_python(all_on_device):
    rows = torch.arange(140.0).view(20, 7).to("ocl")
    found = [row * 2.0 for row in rows[:10]]
    with without_python():
        found += [row * 2.0 for row in rows[10:]]
    assert torch.equal(torch.stack(found).cpu(), rows.cpu() * 2)


@pytest.mark.parametrize("dtype", ["bool", "int32", "int64", "float32", "float64", "int8", "half"])
def test_the_elements_of_a_small_tensor_take_one_read(dtype, all_on_device):
    numbers = torch.tensor([[3.5, 0], [-7, 100]])
    expected, x = (given.mul(1).to(getattr(torch, dtype)) for given in (numbers, numbers.to("ocl")))
    before = anygpu.stats()["bytes_downloaded"]
    found = [element.item() for row in x for element in row]
    assert list(map(repr, found)) == list(map(repr, expected.flatten().tolist()))
    assert anygpu.stats()["bytes_downloaded"] - before == x.nbytes
    x[1, 0] = 1
    assert x[1, 0].item() == 1


def test_an_item_raises_a_late_error_once():
    x = torch.arange(3.0, device="ocl")
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        x[torch.tensor([5], device="ocl")].item()
    assert (x + 1)[2].item() == 3


def test_a_composed_op_is_one_step_from_its_first_call_on(all_on_device):
    x = torch.randn(5, 7, 3)
    layers = [torch.nn.BatchNorm1d(7).to(device).requires_grad_(False) for device in ("cpu", "ocl")]
    moved, counts = x.to("ocl"), []
    for _ in range(3):
        before = new_programs()
        torch.testing.assert_close(layers[1](moved).cpu(), layers[0](x))
        counts.append(new_programs() - before)
    torch.testing.assert_close(layers[1].running_var.cpu(), layers[0].running_var)
    assert counts[1:] == [0, 0]
    _core.start_timing()
    layers[1](moved).cpu()
    assert "native_batch_norm" in {launch["op"] for launch in _core.stop_timing()}


def test_known_calls_follow_the_settings():
    whole = torch.arange(4).to("ocl")
    assert [(whole / 2).dtype for _ in range(2)] == [torch.float32] * 2
    torch.set_default_dtype(torch.float64)
    try:
        assert (whole / 2).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    x, matmul = torch.ones(5, 5).to("ocl"), torch.backends.cuda.matmul
    for name, value in (("fp32_precision", "tf32"), ("allow_fp16_accumulation", True)):
        x @ x
        before, calls = getattr(matmul, name), _core.call_counts()["python_calls"]
        setattr(matmul, name, value)
        try:
            x @ x
        finally:
            setattr(matmul, name, before)
        assert _core.call_counts()["python_calls"] == calls + 1


def test_known_calls_hold_on_to_no_tensor():
    def work():
        x = torch.ones(1000).to("ocl")
        return torch.cat([x.add_(x), x * 2]).sum().item()

    work()
    held = torch.ocl.memory_allocated()
    assert [work() for _ in range(3)] == [6000] * 3
    assert torch.ocl.memory_allocated() == held


def test_torchscript_keeps_its_own_values_on_the_stack():
    unit = torch.jit.CompilationUnit("def f(x, y):\n  return x * y - (x + y) * (y - x), x\n")
    x, y = torch.randn(2, 5)
    found = [unit.f(x.to("ocl"), y.to("ocl")) for _ in range(4)]
    torch.testing.assert_close(found, [unit.f(x, y)] * 4, check_device=False)


def test_the_table_keeps_what_is_in_use_and_grows_only_for_what_comes_back():
    def signatures_after(sizes):
        for size in sizes:
            torch.empty(size, 1, 1, device="ocl")
            if size % 500 == 0:
                with without_python():
                    x + x
        return _core.call_counts()["signatures"]

    x = torch.ones(3).to("ocl")
    x + x, x + x
    filled = _core.call_counts()["signatures"] + 4500
    full = signatures_after(range(filled))
    assert signatures_after(range(filled, filled + 200)) == full
    assert signatures_after(range(200)) > full + 150


def at_any_length(x, y, weight, places):
    across = y.transpose(1, 2)
    return [
        x + y[:, :1],
        across * 2.5,
        across.double(),
        x[:, :, 1:] > y[:, :, :-1],
        x.clone().mul_(y),
        x @ across,
        x @ weight,
        *across.max(1),
        x.sum((0, 2), keepdim=True),
        across.softmax(-1),
        x[:, places],
        torch.cat([x, y], 1),
    ]


def test_new_lengths_are_lowered_from_forms_with_the_layouts_of_the_cpu(all_on_device):
    for length in (9, 10, 11, 4, 1, 0):
        x, y = torch.randn(2, 3, length, 5)
        given = x.clone(), y.clone(), torch.randn(5, 4), torch.arange(length).flip(0)
        moved, before = [one.to("ocl") for one in given], _core.call_counts()["from_forms"]
        found, expected = at_any_length(*moved), at_any_length(*given)
        assert [one.stride() for one in found] == [one.stride() for one in expected] or length == 0
        if length == 11:
            assert _core.call_counts()["from_forms"] - before >= len(expected) - 2
            torch.testing.assert_close(found, expected, check_device=False)
        assert [(a.shape, a.dtype) for a in found] == [(a.shape, a.dtype) for a in expected]


def test_a_form_serves_no_call_that_is_wrong():
    for length in (6, 7):
        x = torch.ones(length, 3).to("ocl")
        x @ torch.ones(3, length + 2).to("ocl"), x[:2].add_(x[-2:])
    with pytest.raises(RuntimeError):
        x @ torch.ones(4, 9).to("ocl")
    with pytest.raises(RuntimeError, match="single memory location"):
        x[:2].add_(x[1:3])


WITHOUT_A_SYMBOL = """
import sys, torch
from anygpu import _core
from anygpu._torch import short_cut

short_cut._SYMBOLS["promote"] = "there_is_none"
sys.path.append(sys.argv[1])
from test_torch_short_cut import many_kinds_of_call

given = torch.randn(3, 4) * 9, torch.arange(12).view(3, 4)
moved = [one.to("ocl") for one in given]
found = [many_kinds_of_call(*moved, number) for number in (2.5, 2.5, 3.5)]
expected = [many_kinds_of_call(*given, number) for number in (2.5, 2.5, 3.5)]
torch.testing.assert_close(found, expected, check_device=False, check_stride=True)
assert _core.call_counts()["short_cuts"] == 0
"""


def test_python_serves_every_call_where_pytorch_lacks_a_symbol(python, root):
    python("-c", WITHOUT_A_SYMBOL, root / "tests/python/torch")
