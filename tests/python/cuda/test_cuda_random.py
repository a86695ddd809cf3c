"""Random kernels whose threads work together, against NumPy with a mask for the threads that run.
ANYGPU_TEST_ROUNDS and _SEED choose them."""

import os
import random

import numpy as np
import pytest
from anygpu.cuda import RawKernel

SEED = int(os.environ.get("ANYGPU_TEST_SEED", 0))
ROUNDS = int(os.environ.get("ANYGPU_TEST_ROUNDS", 5))
# What threads that agree on it may do together, and an expression that is the same in those.
BLOCK, WARP, THREAD = range(3)
SAME = {BLOCK: ["b", "c", "(b + c)"], WARP: ["t / 32", "(t / 32 + c)"], THREAD: ["t", "x"]}


def statement(draw, scope, depth):
    kinds = ["mix", *["shuffle"] * (scope <= WARP), *["exchange", "tree"] * (scope == BLOCK)]
    kind = draw.choice(kinds + ["if", "for"] * depth)
    if kind not in ("if", "for"):
        return kind, draw.randint(1, 31)
    level = draw.choice([scope, draw.randint(scope, THREAD)])
    bodies = [
        [statement(draw, level, depth - 1) for _ in range(draw.randint(1, 2))]
        for _ in range(2 if kind == "if" else 1)
    ]
    return kind, f"{draw.choice(SAME[level])} % {draw.randint(2, 4)}", *bodies


def source_of(statements, depth=0):
    def one(kind, n, *bodies):
        inner = [source_of(body, depth + 1) for body in bodies]
        i = f"i{depth}"
        if kind == "if":
            return f"if ({n}) {{ {inner[0]} }} else {{ {inner[1]} }}"
        if kind == "for":
            return f"for (uint {i} = 0, m = {n}; {i} <= m; ++{i}) {{ x += {i}; {inner[0]} }}"
        return {
            "mix": f"x = x * 3 + t + {n};",
            "shuffle": f"x += __shfl_xor_sync(~0u, x * 5, {n});",
            "exchange": f"s[t] = x; __syncthreads(); x += s[(t + {n}) % N]; __syncthreads();",
            "tree": """s[t] = x; __syncthreads();
                for (uint d = 1; d < N; d *= 2) {
                  if (t % (2 * d) == 0 && t + d < N) s[t] += s[t + d];
                  __syncthreads(); }
                x ^= s[0]; __syncthreads();""",
        }[kind]

    return "\n".join(one(*parts) for parts in statements)


def simulate(statements, mask, x, t, **numbers):
    for kind, n, *bodies in statements:
        if bodies:
            value = eval(n.replace("/", "//"), {"x": x, "t": t, **numbers}) + 0 * t
        if kind == "if":
            simulate(bodies[0], mask & (value != 0), x, t, **numbers)
            simulate(bodies[1], mask & (value == 0), x, t, **numbers)
        elif kind == "for":
            for i in range(value.max() + 1):
                x[mask & (i <= value)] += i
                simulate(bodies[0], mask & (i <= value), x, t, **numbers)
        else:
            x[mask] = {
                "mix": x * 3 + t + n,
                "shuffle": x + x[t ^ n] * 5,
                "exchange": x + np.roll(x, -n),
                "tree": x ^ x.sum(dtype=np.uint32),
            }[kind][mask]


@pytest.mark.parametrize("seed", range(SEED * ROUNDS, (SEED + 1) * ROUNDS))
def test_random_kernels(seed, all_on_device):
    draw = random.Random(seed)
    threads, c = draw.choice([32, 96, 256, 544]), draw.randint(0, 9)
    statements = [statement(draw, BLOCK, 2) for _ in range(2)]
    source = f"""__global__ void k(uint* data, uint c) {{
      __shared__ uint s[N];
      uint t = threadIdx.x, b = blockIdx.x, x = data[b * N + t];
      {source_of(statements)}
      data[b * N + t] = x; }}"""
    data = np.random.randint(0, 2**32, (3, threads), np.uint32)
    expected, t = data.copy(), np.arange(threads, dtype=np.uint32)
    for b, x in enumerate(expected):
        simulate(statements, t >= 0, x, t, b=b, c=c)
    RawKernel(source, "k", (f"-DN={threads}",))(3, threads, (data, c))
    np.testing.assert_array_equal(data, expected, source)
