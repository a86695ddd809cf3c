"""A tensor that `cat` makes one position longer grows in place, and nothing shows that."""

import pytest
import torch
from torch_counts import counted

pytestmark = pytest.mark.usefixtures("all_on_device")


def grown(x, steps, dim=2):
    """Each step is a tape of its own."""
    for _ in range(steps):
        x = torch.cat([x, x.narrow(dim, -1, 1) + 1], dim)
        x.sum().item()
    return x


def test_a_step_reads_the_cache_once_and_writes_one_position():
    start = torch.randn(2, 4, 300, 16)
    cache = grown(start.to("ocl"), 3)
    cache, counts = counted(grown, cache, 80)
    assert torch.equal(cache.cpu(), grown(start, 83))
    assert counts["bytes_touched"] < 1.1 * 80 * cache.nbytes


def fork(x):
    first, second = (torch.cat([x, x[:, :, :1] * n], 2) for n in (2, 3))
    first.sum().item()
    third = torch.cat([x, x[:, :, :1] * 4], 2)
    return x, *(grown(one, 2) for one in (first, second, third))


def write(x):
    later = grown(x, 2)
    x[0, 1] = 7
    later.mul_(2)
    return x, grown(x, 2), grown(later, 2)


def reshape(x):
    return x.view(2, -1), x.view(torch.int32), grown(x.view(6, 1, -1, 8), 2), grown(x, 3, dim=1)


def twice_on_one_tape(x):
    for _ in range(2):
        x = torch.cat([x, x[:, :, 1:2]], 2)
    return [grown(x, 2)]


def attend(x):
    found = []
    for _ in range(2):
        x = torch.cat([x, x[:, :, :1]], 2)
        found += [torch.nn.functional.scaled_dot_product_attention(x[:, :, :1], x, x).cpu()]
    return found


def differentiate(x):
    row = x[:, :, :1].clone().requires_grad_()
    longer = torch.cat([x, row], 2)
    longer.sum().item()
    longer.square().sum().backward()
    return [row.grad]


@pytest.mark.parametrize("use", [fork, write, reshape, twice_on_one_tape, attend, differentiate])
def test_grown_tensors_are_like_any_others(use):
    start = torch.randn(2, 3, 4, 16)
    found = [one.cpu() for one in use(grown(start.to("ocl"), 3))]
    torch.testing.assert_close(found, list(use(grown(start, 3))))
