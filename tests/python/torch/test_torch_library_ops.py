"""Ops that libraries call in each step, and that OpInfo leaves out."""

import anygpu
import pytest
import torch
import torchvision
from scipy import stats


@pytest.mark.usefixtures("all_on_device")
@pytest.mark.parametrize(("sampling", "aligned"), [(2, False), (-1, True)])
def test_roi_align_and_its_gradient(sampling, aligned):
    x, back = torch.randn(2, 3, 7, 9), torch.randn(4, 3, 2, 3)
    inside, beyond, point = [0, 1, 2, 12, 9], [1, -6, -5, 25, 20], [1, 4, 4, 4, 4]
    regions = torch.tensor([inside, beyond, point, [0, 15, 11, 17.5, 13.5]])

    def run(device):
        given = x.to(device).requires_grad_()
        y = torchvision.ops.roi_align(given, regions.to(device), (2, 3), 0.5, sampling, aligned)
        return y, *torch.autograd.grad(y, given, back.to(device))

    torch.testing.assert_close(run("ocl"), run("cpu"), check_device=False)


@pytest.mark.usefixtures("all_on_device")
def test_roi_pool_takes_the_first_of_equals_and_skips_nan():
    x, back = torch.randn(2, 3, 15, 22).round(), torch.randn(5, 3, 3, 7)
    x[0, 0, 2] = torch.nan
    inside, beyond, outside = [0, 1, 3, 41, 29], [1, -7, -5, 55, 40], [1, 60, 60, 70, 70]
    regions = torch.tensor([inside, beyond, outside, [0, 4, 4, 4, 4], [1, 9, 9, 3.5, 21]])

    def run(device):
        given = x.to(device).requires_grad_()
        y = torchvision.ops.roi_pool(given, regions.to(device), (3, 7), 0.5)
        return y, *torch.autograd.grad(y, given, back.to(device))

    torch.testing.assert_close(run("ocl"), run("cpu"), check_device=False)


@pytest.mark.usefixtures("all_on_device")
@pytest.mark.parametrize("has_mask", [False, True])
def test_deformable_convolution_and_its_gradients(has_mask):
    offsets = 2 * torch.randn(2, 36, 3, 5)
    offsets[0] = offsets[0].round()
    tensors = [torch.randn(2, 6, 6, 7), offsets, torch.randn(4, 3, 3, 2), torch.randn(4)]
    tensors += [torch.rand(2, 18, 3, 5)] * has_mask

    def run(device):
        given = [x.to(device).requires_grad_() for x in tensors]
        y = torchvision.ops.deform_conv2d(*given[:4], (2, 1), (1, 0), (1, 2), *given[4:])
        return y, *torch.autograd.grad(y.sin().sum(), given)

    torch.testing.assert_close(run("ocl"), run("cpu"), check_device=False, rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("all_on_device")
@pytest.mark.parametrize("count", [1, 24, 1024, 2100])
def test_suppression_of_scattered_boxes_and_of_a_chain(count):
    corners = torch.randint(8 + count // 20, (count, 2)).float()
    scattered = torch.cat([corners, corners + torch.randint(6, (count, 2))], 1)
    chain = torch.tensor([0.0, 0, 3, 3]) + torch.arange(count)[:, None] * torch.tensor([1, 0, 1, 0])
    for boxes, scores in (
        (scattered, torch.randint(5, (count,)).float()),
        (chain, -torch.arange(count).float()),
        (chain[:0], torch.ones(0)),
    ):
        found = torchvision.ops.nms(boxes.to("ocl"), scores.to("ocl"), 0.25)
        assert found.tolist() == torchvision.ops.nms(boxes, scores, 0.25).tolist()


@pytest.mark.usefixtures("all_on_device")
def test_suppression_of_a_new_number_of_boxes_compiles_nothing():
    def suppress(count):
        boxes, scores = torch.rand(count, 4).cumsum(1), torch.rand(count)
        found = torchvision.ops.nms(boxes.to("ocl"), scores.to("ocl"), 0.5).cpu()
        assert found.tolist() == torchvision.ops.nms(boxes, scores, 0.5).tolist()

    for count in (200, 151, 97, 230, 173, 120):
        suppress(count)
    before = anygpu.stats()
    for count in range(100, 200, 10):
        suppress(count)
    after = anygpu.stats()
    assert after["programs_compiled"] == before["programs_compiled"]
    assert 0 < after["kernels_launched"] - before["kernels_launched"] < 10 * 20


@pytest.mark.filterwarnings("ignore:anygpu")
def test_an_op_on_the_host_takes_the_types_that_autocast_gives_it(on_device):
    x, regions = torch.randn(1, 8, 4, 4).bfloat16(), torch.tensor([[0.0, 0, 0, 3, 3]])
    fallbacks = anygpu.stats()["host_fallbacks"]
    with on_device():
        found = torchvision.ops.ps_roi_pool(x.to("ocl") * 2, regions.to("ocl"), 2).cpu()
    torch.testing.assert_close(
        found, torchvision.ops.ps_roi_pool(x.float() * 2, regions, 2).bfloat16()
    )
    assert anygpu.stats()["host_fallbacks"] == fallbacks + 1


@pytest.mark.usefixtures("all_on_device")
def test_gamma_and_beta_have_their_distributions():
    shapes = [0.1, 1, 300]
    given = torch.tensor(shapes, device="ocl")
    gammas = torch.distributions.Gamma(given, 1.0, validate_args=False).sample([20000]).cpu()
    betas = torch.distributions.Beta(given, 2.0, validate_args=False).sample([20000]).cpu()
    for shape, gamma, beta in zip(shapes, gammas.T, betas.T, strict=True):
        assert stats.kstest(gamma, stats.gamma(shape).cdf).pvalue > 1e-3
        assert stats.kstest(beta, stats.beta(shape, 2).cdf).pvalue > 1e-3


@pytest.mark.usefixtures("all_on_device")
def test_the_steps_of_synchronised_batch_normalisation_give_that_of_the_joined_batch():
    x, back, norm = (
        torch.randn(4, 3, 2).requires_grad_(),
        torch.randn(4, 3, 2),
        torch.nn.BatchNorm1d(3),
    )
    running = [one.to("ocl") for one in (norm.running_mean, norm.running_var)]
    weight, bias = (one.data.normal_().to("ocl") for one in norm.parameters())
    y = norm(x)
    y.backward(back)

    xs, backs = (one.detach().to("ocl").split([1, 3]) for one in (x, back))
    counts = torch.tensor([2, 6], device="ocl")
    each = map(
        torch.stack, zip(*(torch.batch_norm_stats(one, norm.eps) for one in xs), strict=True)
    )
    joined = torch.batch_norm_gather_stats_with_counts(
        xs[0], *each, *running, 0.1, norm.eps, counts
    )
    parts = [
        torch.batch_norm_backward_reduce(*pair, *joined, weight, True, True, True)
        for pair in zip(backs, xs, strict=True)
    ]
    sums = list(map(torch.add, *parts))
    found = (
        torch.batch_norm_elemt(xs[1], weight, bias, *joined, norm.eps),
        torch.batch_norm_backward_elemt(backs[1], xs[1], *joined, weight, *sums[:2], counts),
        *sums[2:],
        *running,
    )
    expected = (
        y[1:],
        x.grad[1:],
        norm.weight.grad,
        norm.bias.grad,
        norm.running_mean,
        norm.running_var,
    )
    torch.testing.assert_close(found, expected, check_device=False)


@pytest.mark.usefixtures("all_on_device")
def test_products_of_narrow_types_keep_their_wide_sums():
    a, b = torch.randint(-128, 128, (2, 8, 8), dtype=torch.int8)
    exact, total = a.int() @ b.int(), torch.ones(8, 8, device="ocl")
    a, b = a.to("ocl"), b.to("ocl")
    torch.addmm(total, a.bfloat16(), b.bfloat16(), out_dtype=torch.float32, out=total)
    assert total.tolist() == (exact + 1).tolist()
    assert torch._int_mm(a, b).tolist() == exact.tolist()
    halves = torch.full((8,), 0.5, device="ocl")
    assert torch._weight_int8pack_mm(a.float(), b.T, halves).tolist() == (exact / 2).tolist()


@pytest.mark.usefixtures("all_on_device")
def test_single_values_on_the_device_serve_for_results_on_the_cpu():
    first, last = torch.tensor([1.0, 3.0], device="ocl")
    assert torch.linspace(first, last, 3, device="ocl").tolist() == [1, 2, 3]
    torch.testing.assert_close(torch.linspace(first, last, 3), torch.tensor([1.0, 2, 3]))
    torch.testing.assert_close(torch.ones(2).fill_(last), torch.tensor([3.0, 3]))
