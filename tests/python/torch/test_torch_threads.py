"""Threads share one tape, and nothing else."""

import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional

pytestmark = pytest.mark.usefixtures("all_on_device")


@pytest.fixture
def side_by_side():
    """Maps a function over four threads that take turns as often as they can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    start = threading.Barrier(4)

    def run(function, items):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda item: (start.wait(), function(item))[1], items))

    yield run
    sys.setswitchinterval(interval)


def random_program(seed, device):
    """Lowered and decomposed ops, with numbers that change, on shapes that other seeds have too."""
    chance = random.Random(seed)

    def number():
        return chance.randrange(1, 40) / 8

    def gradient(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(functional.softplus(x * number()).sum(), x)[0]

    ops = [
        lambda x: x * number(),
        lambda x: x.add_(x.flip(0), alpha=number()),
        lambda x: x[chance.randrange(len(x))].fill_(number()).expand_as(x) + x,
        functional.silu,
        lambda x: functional.hardtanh(x, -number(), number()),
        lambda x: functional.elu(x, number()),
        lambda x: x.lerp_(torch.full_like(x, number()), 0.25),
        lambda x: x.index_fill_(0, torch.tensor([1], device=device), number()),
        gradient,
    ]
    results = []
    for _ in range(2):
        x = torch.linspace(-2, 2, chance.randrange(2, 9) * 3).view(-1, 3).to(device)
        for _ in range(12):
            x = chance.choice(ops)(x)
        results.append(x.cpu() if chance.random() < 0.2 else x)
    return results


def test_random_programs_side_by_side_agree_with_the_cpu(side_by_side):
    seeds = range(4)
    found = side_by_side(lambda seed: random_program(seed, "ocl"), seeds)
    expected = [random_program(seed, "cpu") for seed in seeds]
    torch.testing.assert_close(found, expected, check_device=False, atol=1e-4, rtol=1e-4)


def test_a_number_is_never_remembered_for_another_call(side_by_side):
    ones = [torch.ones(size).to("ocl") for size in range(2, 40)]

    def work(thread):
        for x in ones:
            x * 2.0 if thread == 0 else functional.silu(x.expand(thread, -1))

    side_by_side(work, range(4))
    assert torch.cat([x * 3.0 for x in ones]).cpu().unique().tolist() == [3]


def test_generators_keep_their_streams(side_by_side):
    def draw(seed):
        generator = torch.Generator("ocl").manual_seed(seed) if seed else None
        total = torch.zeros(4, device="ocl")
        for _ in range(8):
            total += torch.rand(4, device="ocl", generator=generator)
        return total

    expected = [draw(seed) for seed in range(4)]
    torch.manual_seed(0)
    assert torch.equal(torch.stack(side_by_side(draw, range(4))), torch.stack(expected))


def test_a_bad_index_is_raised_in_its_thread_or_where_its_result_is_read():
    table, good, bad = (torch.tensor(x).to("ocl") for x in ([1.0, 2.0], [1], [7]))
    with ThreadPoolExecutor(1) as other:
        refused = other.submit(lambda: table[bad]).result()
        assert table[good].item() == 2
        with pytest.raises(RuntimeError, match="out of range"):
            other.submit(torch.ocl.synchronize).result()
        refused = other.submit(lambda: table[bad]).result()
        with pytest.raises(RuntimeError, match="out of range"):
            (refused + 1).item()
        assert other.submit(lambda: table[good].item()).result() == 2


def test_two_threads_may_each_be_within_a_new_composed_op(all_on_device):
    from anygpu._torch.composed import Composed

    has_recorded, has_begun, has_ended = (threading.Event() for _ in range(3))

    def long(x):
        for _ in range(20):
            x = x.sin()
        has_recorded.set()
        assert has_begun.wait(30)
        return x

    def short(x):
        has_begun.set()
        assert has_ended.wait(30)
        return x.cos().exp()

    x, op, found = torch.randn(5), torch.ops.aten.sinc.default, []
    moved, second = x.to("ocl"), Composed(op, short)
    thread = threading.Thread(target=lambda: has_recorded.wait(30) and found.append(second(moved)))
    thread.start()
    first = Composed(op, long)(moved)
    has_ended.set()
    thread.join()
    torch.testing.assert_close(first.cpu(), long(x))
    for result in (*found, second(moved)):
        torch.testing.assert_close(result.cpu(), short(x))
    assert len(found) == 1
