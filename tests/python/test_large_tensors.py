"""Tensors that no allocation holds. Kaveri's largest is 256 MiB, and the table takes 275."""

TABLE = """
import anygpu, numpy as np
table = (np.arange(72_001, dtype="f") % 11)[:, None] + np.arange(1000, dtype="f") % 3
# The chunks meet within the second and the third of these rows.
rows = np.array([0, 33_554, 67_108, 72_000])
"""
JAX = """
import jax
weights = jax.device_put(table)
look = jax.jit(lambda w, rows: (w[rows], w.sum(1)))
for found, expected in zip(look(weights, rows), (table[rows], table.sum(1))):
    np.testing.assert_array_equal(found, expected)
weights = jax.jit(lambda w: w * 2, donate_argnums=0)(weights)
assert anygpu.stats()["peak_bytes"] < 1.1 * table.nbytes
assert np.array_equal(weights, 2 * table)
"""
TORCH = """
import torch
layer = torch.nn.Embedding.from_pretrained(torch.from_numpy(table), freeze=False).to("ocl")
found = layer(torch.tensor(rows, device="ocl"))
found.sum().backward()
torch.optim.SGD(layer.parameters(), 1).step()
np.testing.assert_array_equal(found.detach().cpu(), table[rows])
table[rows] -= 1
assert np.array_equal(layer.weight.detach().cpu(), table)
"""


def test_a_table_is_read_and_updated_in_chunks(python):
    end = 'assert anygpu.stats()["kernels_launched"] > 0 == anygpu.stats()["host_fallbacks"]'
    python("-c", TABLE + JAX + "del weights" + TORCH + end, ANYGPU_DEV_PROFILE="kaveri")
