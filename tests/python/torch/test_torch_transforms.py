"""Fourier transforms and running totals at lengths that take each of their ways."""

import pytest
import torch

pytestmark = pytest.mark.usefixtures("all_on_device")


@pytest.mark.parametrize("length", [2, 14, 400, 1024, 4096, 2 * 127, 1031, 3 * 11 * 13])
def test_transforms_are_as_exact_as_float32_allows(length):
    x = torch.randn(3, length)

    def run(x):
        return torch.fft.rfft(x), torch.fft.ifft(torch.complex(x, x.flip(1)))

    found = [one.cpu() for one in run(x.to("ocl"))]
    for ours, exact in zip(found, run(x.double()), strict=True):
        assert torch.linalg.norm(ours - exact) < 6e-7 * torch.linalg.norm(exact)
    assert not found[0][:, 0].imag.any()


@pytest.mark.parametrize(("shape", "dim"), [((2, 256), 1), ((257, 3), 0), ((2, 600_001), 1)])
def test_running_totals_are_the_cpus(shape, dim):
    x = torch.randint(-9, 10, shape).float()

    def run(x):
        return x.cumsum(dim), *x.cumsum(dim).cummax(dim)

    torch.testing.assert_close(run(x.to("ocl")), run(x), check_device=False, rtol=0, atol=0)


@pytest.mark.parametrize(("size", "step"), [(7, 3), (4, 1), (2, 5), (20, 20)])
def test_the_gradient_of_windows_adds_their_overlaps(size, step):
    x = torch.randn(2, 20, 3)

    def run(x):
        return torch.autograd.grad(
            x.requires_grad_().unfold(1, size, step).cumsum(3).sin().sum(), x
        )

    torch.testing.assert_close(run(x.to("ocl")), run(x), check_device=False, atol=1e-5, rtol=1e-4)


def test_a_spectral_loss_has_the_cpus_gradient():
    x, window = torch.randn(2, 900), torch.hann_window(50)

    def run(x, window):
        spectrum = torch.stft(x.requires_grad_(), 64, 12, 50, window, return_complex=True)
        return spectrum, *torch.autograd.grad(spectrum.abs().log1p().sum(), x)

    found = run(x.to("ocl"), window.to("ocl"))
    torch.testing.assert_close(found, run(x, window), check_device=False, atol=1e-4, rtol=1e-4)
