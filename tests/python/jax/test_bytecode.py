"""The reader of StableHLO on bytes that are cut short or changed."""

import contextlib
import random

import jax
import pytest
from anygpu import _core

PROGRAM = """
import jax, jax.numpy as jnp, numpy as np
def f(x, w):
    y = jax.lax.conv_general_dilated(x, w, (1, 1), "SAME")
    return jax.lax.fori_loop(0, 3, lambda i, y: y.at[0, i].add(y.max()), y).sum(1)
jax.jit(f).lower(np.ones((1, 4, 5, 5), "f"), np.ones((4, 4, 3, 3), "f")).compile()
"""


@pytest.fixture
def bytecode(python, tmp_path):
    python("-c", PROGRAM, ANYGPU_DEV_DUMP=tmp_path)
    whole = max((path.read_bytes() for path in tmp_path.glob("*.mlirbc")), key=len)
    assert _core.kernels_for(whole, "rx580")
    return whole


def test_every_cut_is_refused(bytecode):
    for size in range(len(bytecode)):
        with pytest.raises(RuntimeError, match="malformed StableHLO bytecode"):
            _core.kernels_for(bytecode[:size], "rx580")


def test_changed_bytes_are_refused_or_compiled(bytecode):
    chance, compiled = random.Random(0), 0
    for _ in range(2000):
        changed = bytearray(bytecode)
        changed[chance.randrange(len(changed))] = chance.randrange(256)
        with contextlib.suppress(RuntimeError):
            compiled += bool(_core.kernels_for(bytes(changed), "rx580"))
    assert 0 < compiled < 2000


def test_absurd_sizes_and_nesting_are_refused():
    def nested(x, depth):
        return x + 1 if depth == 0 else jax.jit(lambda y: nested(y, depth - 1) * 2)(x)

    for function, words in [
        (lambda x: nested(x, 70), "nested more than 64 deep"),
        (lambda x: x.reshape([1] * 33) + 1, "32"),
        (lambda x: jax.lax.broadcast(x, [2**30] * 2).sum(), "too large"),
    ]:
        with pytest.raises(jax.errors.JaxRuntimeError, match=words):
            jax.jit(function)(1.0)
