"""On a GPU with an empty cache, generic kernels give the first results."""

LAYERS = """
import os, pathlib, time, anygpu, jax, numpy as np
rng = np.random.default_rng(0)
pairs = [rng.integers(-2, 3, (2, 64 + 16 * n, 32)).astype("f") for n in range(56)]
layers = jax.jit(lambda pairs: [a @ b.T for a, b in pairs])
def run():
    for (a, b), product in zip(pairs, layers(pairs)):
        np.testing.assert_array_equal(product, a @ b.T)
    return anygpu.stats()
"""


def test_generic_kernels_stand_in_until_a_programs_own_are_built(
    install_driver, python, monkeypatch
):
    install_driver(fault="slow")
    monkeypatch.setenv("ANYGPU_BUILDERS", "1")
    program = """
first = run()
assert first["kernels_launched"] >= 56
assert first["kernels_built"] < 16
(pathlib.Path(os.environ["FAULT_FILES"]) / "fault").write_text("")
while run()["tuning_kernels_built"] < first["tuning_kernels_built"] + 56:
    time.sleep(1)
assert run()["kernels_built"] == first["kernels_built"]
"""
    python("-c", LAYERS + program)
    python("-c", LAYERS + 'assert (run()["kernels_built"], run()["kernels_loaded"]) == (0, 56)')
