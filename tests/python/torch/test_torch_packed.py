"""Products read weights of 8 and 4 bits as they are stored, whoever wrote the unpacking."""

import pytest
import torch
from torch_counts import counted

pytestmark = pytest.mark.usefixtures("all_on_device")
N, K = 256, 512


def codes(limit, *shape):
    return torch.randint(limit, shape, dtype=torch.uint8)


def by_rows():
    weights = [codes(256, N, K).view(torch.int8), torch.rand(N, 1).half()]
    return weights, lambda q, scales: q.half() * scales


def in_words():
    """As GPTQ has them: eight neighbours along k in an int32."""
    weights = [codes(256, K // 8, 4 * N).view(torch.int32), torch.rand(K // 64, 1, N).half()]

    def unpack(words, scales):
        shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=words.device)[:, None]
        return (((words[:, None] >> shifts & 15) - 8).view(-1, 64, N) * scales).view(K, N).T

    return weights, unpack


def in_blocks():
    """As GGUF's Q4_0 has them: a float16 scale, and then 32 codes."""
    count = N * K // 32
    blocks = torch.cat([torch.rand(count, 1).half().view(torch.uint8), codes(256, count, 16)], 1)

    def unpack(blocks):
        scales, pairs = blocks[:, :2].view(torch.float16), blocks[:, 2:]
        return (scales * (torch.cat([pairs & 15, pairs >> 4], 1).to(torch.int8) - 8)).view(N, K)

    return [blocks], unpack


def into_slices():
    """As HQQ and bitsandbytes write it."""

    def unpack(pairs, scales):
        numbers = torch.empty(N, K, dtype=torch.uint8, device=pairs.device)
        top, bottom = pairs.chunk(2)
        numbers[: N // 2, : K // 2], numbers[: N // 2, K // 2 :] = top >> 4, top & 15
        numbers[N // 2 :, ::2], numbers[N // 2 :, 1::2] = bottom >> 4, bottom & 15
        return (numbers.half() - 8) * scales

    return [codes(256, N, K // 2), torch.rand(N, 1).half()], unpack


@pytest.mark.parametrize("rows", [1, 2, 7])
@pytest.mark.parametrize("kind", [by_rows, in_words, in_blocks, into_slices])
def test_unpacking_in_torch_ops_is_never_stored(kind, rows):
    (weights, unpack), x = kind(), torch.randn(rows, K).half()
    expected = x.float() @ unpack(*weights).float().T
    x, *weights = (one.to("ocl") for one in (x, *weights))
    found, counts = counted(lambda: x @ unpack(*weights).T)
    torch.testing.assert_close(found.cpu(), expected.half(), rtol=2e-3, atol=0.02)
    # Several rows may be summed in parts, but writing and reading float16 weights would cost more.
    least = sum(one.nbytes for one in (x, found, *weights))
    assert counts["bytes_touched"] < (1.2 * least if rows == 1 else least + 2 * N * K)
    assert counts["peak"] < 2 * N * K


def int4_weights(tiles):
    numbers = codes(16, N, K)
    pairs = (numbers[:, ::2] << 4 | numbers[:, 1::2]).to("ocl")
    return numbers, torch._convert_weight_to_int4pack(pairs, tiles)


@pytest.mark.parametrize("tiles", [2, 4, 8])
def test_int4_weights_lie_as_in_checkpoints_from_cuda(tiles):
    numbers, packed = int4_weights(tiles)
    assert packed.shape == (N // 8, K // (16 * tiles), 32, tiles // 2)
    # The last word of row 10 for the quarter 1, from its lowest four bits up.
    columns = [K - 32 + k for k in (2, 10, 18, 26, 3, 11, 19, 27)]
    word = packed[1, -1, 9, -1].item()
    assert [word >> 4 * i & 15 for i in range(8)] == numbers[10, columns].tolist()


@pytest.mark.parametrize(("rows", "tiles", "group"), [(1, 8, 32), (1, 2, 128), (5, 4, 64)])
def test_int4_products(rows, tiles, group):
    numbers, packed = int4_weights(tiles)
    x, blocks = torch.randn(rows, K), torch.randn(K // group, N, 2)
    scales, zeros = blocks.repeat_interleave(group, 0).unbind(2)
    given = x.to("ocl"), packed, group, blocks.to("ocl")
    found, counts = counted(torch._weight_int4pack_mm, *given)
    torch.testing.assert_close(
        found.cpu(), x @ ((numbers.T - 8.0) * scales + zeros), rtol=0, atol=2e-3
    )
    assert counts["peak"] < 2 * N * K
    with pytest.raises(RuntimeError, match="do not fit"):
        torch._weight_int4pack_mm(*given[:2], 2 * group, given[3])


@pytest.mark.parametrize("terms", [2500, 2100, 3072, 3500, 900])
def test_integer_products_are_tiled_and_exact_at_their_extremes(terms):
    a, b = codes(256, 24, terms).view(torch.int8), codes(256, terms, 40).view(torch.int8)
    a[0], b[:, 0], a[1], b[:, 1] = -128, -128, 127, -127
    found, counts = counted(torch._int_mm, a.to("ocl"), b.to("ocl"))
    assert found.tolist() == (a.long() @ b.long()).tolist()
    assert counts["flops"] > 0, "only tiles count any"
