"""Special functions against SciPy's in float64, and at their edges against the CPU's."""

import math

import anygpu
import pytest
import torch
from scipy import special

SIZES = torch.cat([torch.logspace(-20, 1.9, 500), torch.linspace(0, 14, 501)])
LINE = torch.cat([SIZES, -SIZES, torch.tensor([math.inf, -math.inf, math.nan])])
# The reference, the arguments, and the size under which an error counts as absolute.
CASES = {
    "i0": (special.i0, LINE, 0),
    "i1e": (special.i1e, LINE, 0),
    "modified_bessel_k0": (special.k0, LINE, 0),
    "scaled_modified_bessel_k1": (special.k1e, LINE, 0),
    "bessel_j1": (special.j1, LINE, 0.3),
    "bessel_y0": (special.y0, LINE, 0.3),
    "airy_ai": (lambda x: special.airy(x)[0], LINE.clamp(min=-4), 0.3),
    "erfinv": (special.erfinv, torch.cat([LINE / 14, 1 - LINE]), 0),
    "ndtri": (special.ndtri, torch.cat([LINE / 14, torch.logspace(-37, 0, 200)]), 0),
}


@pytest.mark.parametrize("name", CASES)
def test_a_special_function_is_exact_to_float32(name):
    reference, x, floor = CASES[name]
    before = anygpu.stats()
    ours = getattr(torch.special, name)(x.to("ocl")).cpu()
    assert 0 < anygpu.stats()["kernels_launched"] - before["kernels_launched"] <= 3
    assert anygpu.stats()["host_fallbacks"] == before["host_fallbacks"]
    cpus = getattr(torch.special, name)(x)
    exact = torch.where(
        cpus.isfinite() & x.isfinite(), torch.tensor(reference(x.double().numpy())), cpus
    )
    torch.testing.assert_close(ours.double(), exact, rtol=1e-6, atol=1e-6 * floor, equal_nan=True)
