"""The values of PyTorch's ops at the edges of their types, against the CPU's."""

import math

import anygpu
import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

pytestmark = pytest.mark.usefixtures("all_on_device")
FLOAT8 = [getattr(torch, f"float8_{kind}") for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")]


def outcome(function, *tensors):
    try:
        return function(*tensors)
    except (RuntimeError, IndexError, ValueError):
        return "refused"


def assert_as_on_the_cpu(functions, *tensors, **tolerance):
    """Errors included. All run as one program."""
    moved = [x.to("ocl") for x in tensors]
    ours = [outcome(function, *moved) for function in functions]
    for number, (function, one) in enumerate(zip(functions, ours, strict=True)):
        other = outcome(function, *tensors)
        assert isinstance(one, str) == isinstance(other, str), (number, one, other)
        if not isinstance(one, str):
            torch.testing.assert_close(
                one,
                other,
                **{"rtol": 0, "atol": 0, **tolerance},
                equal_nan=True,
                check_device=False,
                msg=lambda words, number=number: f"function {number}: {words}",
            )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.float16])
def test_numbers_that_do_not_fit_the_type(dtype):
    ops = [
        lambda x, n: x.clamp(0, n),
        lambda x, n: x.clamp(min=n),
        lambda x, n: functional.hardtanh(x, min(n, 0), max(n, 1)),
        lambda x, n: x < n,
        lambda x, n: x + n,
        lambda x, n: x % n,
        lambda x, n: x.masked_fill(x > 1, n),
        lambda x, n: functional.pad(x, (1, 0), value=n),
    ]
    # One that fits comes first, so that its recipe is there for the others to find.
    numbers = 7, 256, -1, 70000, 2**40 + 3
    functions = [lambda x, op=op, n=n: op(x, n) for op in ops for n in numbers]
    assert_as_on_the_cpu(functions, torch.tensor([0, 1, 100], dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bool, torch.float16])
def test_reductions_start_from_the_types_own_identities(dtype):
    def scattered(way):
        return lambda x, at: x.scatter_reduce(0, at, x, way, include_self=False)

    functions = [*map(scattered, ("amax", "amin", "prod")), lambda x, at: x.cummin(0)]
    assert_as_on_the_cpu(functions, torch.tensor([3, 0, 100]).to(dtype), torch.tensor([2, 0, 2]))


@pytest.mark.parametrize("dtype", FLOAT8)
def test_narrowing_to_float8(dtype):
    x = torch.tensor([0.3, 240, 448, 470, -1e6, 6e4, 7e4, math.inf, -math.inf, math.nan, 1e-9])
    functions = [lambda x: x.to(dtype).float(), lambda x: x.half().to(dtype).float()]
    assert_as_on_the_cpu(functions, x)


def test_floats_wrap_into_small_integers():
    functions = [
        lambda x, dtype=dtype: x.to(dtype) for dtype in (torch.uint8, torch.int8, torch.int16)
    ]
    assert_as_on_the_cpu(functions, torch.tensor([-1.5, -200, 255.9, 256, 300, 70000]))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_resizing_picks_the_cpus_pixels(mode):
    def resized(old, dims, **new):
        return lambda x: functional.interpolate(
            x[: old**dims].view(1, 1, *[old] * dims), mode=mode, **new
        )

    sizes = [(20, 11), (14, 46), (26, 22), (30, 110)]
    functions = [resized(old, dims, size=new) for old, new in sizes for dims in (1, 2)]
    functions += [resized(10, dims, scale_factor=f) for f in (1.05, 2.05) for dims in (1, 2)]
    assert_as_on_the_cpu(functions, torch.arange(900.0))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_the_gradient_of_resizing_has_every_results_share(mode):
    def gradient(old, **how):
        def function(numbers):
            x = numbers.new_zeros(1, 1, *old, requires_grad=True)
            y = functional.interpolate(x, mode=mode, **how)
            return torch.autograd.grad(y, x, numbers[: y.numel()].view(y.shape))[0]

        return function

    functions = [gradient((5, 17), size=(99, 3)), gradient((3, 40), scale_factor=(8.3, 0.37))]
    if "nearest" not in mode:
        functions.append(gradient((1, 4), size=(7, 61), align_corners=True))
    assert_as_on_the_cpu(functions, torch.rand(999), rtol=1e-5, atol=1e-5)


def test_an_infinity_reaches_only_the_results_that_read_it():
    x = torch.rand(1, 1, 7, 7, generator=torch.manual_seed(0))
    x[0, 0, 0, 0] = x[0, 0, 4, 6] = math.inf
    grid = torch.tensor([[[[-3.0, -3.0], [0.1, 0.2], [-1.4, -0.9]]]])
    functions = [
        lambda x, _: functional.adaptive_avg_pool2d(x, (5, 4)),
        lambda x, _: functional.interpolate(x, (5, 4), mode="bilinear", antialias=True),
        lambda x, grid: functional.grid_sample(x, grid, align_corners=False),
    ]
    assert_as_on_the_cpu(functions, x, grid, rtol=1e-5)


def test_float16_products_are_summed_in_float32():
    a = torch.full((64, 4096), 1 + 2**-10, dtype=torch.float16)
    launched = anygpu.stats()["kernels_launched"]
    assert ((a.to("ocl") @ a.T.to("ocl")).cpu() == 4104).all()
    assert anygpu.stats()["kernels_launched"] > launched


def test_writes_that_the_cpu_refuses():
    functions = [
        lambda x, at: (y := x.clone())[1:].add_(y[:-1]),
        lambda x, at: (y := x.clone()).add_(y),
        lambda x, at: torch.gather(y := x.clone(), 0, at, out=y),
        lambda x, at: torch.amax(x, 0, out=x.new_empty((), dtype=torch.float16)),
        lambda x, at: torch.neg(x, out=x[:1].clone().expand(3)),
        lambda x, at: torch.add(x, x, out=x.new_empty(0, dtype=torch.float16)),
        lambda x, at: (x > 1)[None] @ (x > 1)[:, None],
    ]
    assert_as_on_the_cpu(functions, torch.tensor([1.0, 2, 3]), torch.tensor([2, 0, 1]))


@pytest.mark.parametrize("name", ["AdamW", "SGD", "Adagrad"])
def test_fused_optimizers_step_unless_the_scaler_found_an_infinity(name):
    def train(start):
        weight = torch.nn.Parameter(start.clone())
        optimizer = getattr(torch.optim, name)([weight], lr=0.1, weight_decay=0.1, fused=True)
        for found in (0.0, 1.0, 0.0):
            weight.grad = weight.detach() * 3 + 1
            optimizer.grad_scale, optimizer.found_inf = start[1] + 3, start[0] + found
            optimizer.step()
        return weight, weight.grad

    assert_as_on_the_cpu([train], torch.arange(4.0), rtol=1e-5)


def test_an_out_is_resized_in_every_call_and_takes_numbers():
    functions = [
        lambda x: torch.conj_physical(x, out=x.new_empty(0)),
        lambda x: torch.bernoulli(x * 0, out=x.new_empty(0)),
        lambda x: torch.copysign(x, -2.0, out=x.new_empty(0)),
        lambda x: torch.cummax(x, 0, out=(x.new_empty(0), x.new_empty(0, dtype=torch.int64))),
    ]
    assert_as_on_the_cpu(functions * 2, torch.tensor([1.0, 3, 2]))


def attend(query, key, value, *arguments, **options):
    """The result, and the gradients."""
    given = [x.clone().requires_grad_() for x in (query, key, value)]
    result = functional.scaled_dot_product_attention(*given, *arguments, **options)
    with torch.no_grad():
        alone = functional.scaled_dot_product_attention(*given, *arguments, **options)
    return result, alone, torch.autograd.grad(result.square().sum(), given)


def test_attention_with_each_kind_of_mask_and_with_shared_heads():
    functions = [
        lambda q, k, v, mask: attend(q, k, v, mask > 0, enable_gqa=True),
        lambda q, k, v, mask: attend(q, k, v, mask, scale=-0.3, enable_gqa=True),
        lambda q, k, v, mask: attend(q[0, :2], k[0], v[0], is_causal=True),
        lambda q, k, v, mask: attend(q, k, v),
        lambda q, k, v, mask: attend(q[:, :2], k, v.double()),
        lambda q, k, v, mask: attend(q[:, :2], k, v, mask.long()),
        lambda q, k, v, mask: attend(q[:, :2], k, v, mask.expand(3, 1, 3, 5)),
    ]
    mask = torch.randn(3, 5)
    mask[1] = -1  # A query that sees no key.
    given = torch.randn(1, 4, 3, 8), torch.randn(1, 2, 5, 8), torch.randn(1, 2, 5, 8), mask
    assert_as_on_the_cpu(functions, *given, atol=1e-5, rtol=1e-4)


def test_attentions_gradients_of_any_inputs_and_of_second_order():
    def slopes(wanted, *given, **options):
        given = [x.clone().requires_grad_(n in wanted) for n, x in enumerate(given)]
        chosen = [given[n] for n in wanted]
        with sdpa_kernel(SDPBackend.MATH):  # The CPU's other kernel has no second derivative.
            result = functional.scaled_dot_product_attention(*given, **options).mul_(2)
        backs = torch.stack([result.detach(), result.detach().cos()])
        batched = torch.autograd.grad(result, chosen, backs, True, is_grads_batched=True)
        plain = torch.autograd.grad(result, chosen, backs[1], True)
        first = torch.autograd.grad(result.sin().sum(), chosen, create_graph=True)
        second = torch.autograd.grad(sum(x.square().sum() for x in first), chosen)
        return batched, plain, first, second

    functions = [
        lambda *given: slopes((0, 1, 2, 3), *given),
        lambda *given: slopes((3,), *given),
        lambda q, k, v, mask: slopes((1,), q, k, v, mask > -1, scale=0.7),
        lambda q, k, v, mask: slopes((0, 2), q[0], k[0], v, is_causal=True),
        lambda q, k, v, mask: slopes((0, 1, 2), q, k, v, dropout_p=1.0),
    ]
    given = torch.randn(2, 2, 3, 4), torch.randn(1, 2, 5, 4), torch.randn(2, 1, 5, 6)
    assert_as_on_the_cpu(functions * 2, *given, torch.randn(2, 1, 1, 5), atol=1e-3, rtol=1e-3)


def test_training_attention_with_another_scale_compiles_nothing():
    def slope(x, scale):
        result = functional.scaled_dot_product_attention(x, x, x, scale=scale)
        return torch.autograd.grad(result.sum(), x)[0].cpu()

    x, compiles = torch.randn(2, 5, 4, requires_grad=True), []
    for scale in (0.3, 0.4, 0.5, 0.3):
        torch.testing.assert_close(
            slope(x.detach().to("ocl").requires_grad_(), scale), slope(x, scale)
        )
        compiles.append(anygpu.stats()["programs_compiled"])
    assert compiles[0] == compiles[-1]


def test_attention_drops_the_same_weights_forward_and_backward():
    query, key = torch.randn(2, 9, 4, device="ocl").requires_grad_()
    value, back = torch.eye(9, device="ocl").requires_grad_(), torch.randn(9, 9, device="ocl")
    seen = []
    for _ in range(3):
        weights = functional.scaled_dot_product_attention(query, key, value, dropout_p=0.25)
        expected = ((query @ key.T / 2).softmax(-1) * (weights != 0) / 0.75) @ value
        found, right = (
            (y, *torch.autograd.grad(y, (query, key, value), back)) for y in (weights, expected)
        )
        torch.testing.assert_close(found, right)
        seen.append(str((weights != 0).tolist()))
    assert len(set(seen)) == 3


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_attention_is_within_a_rounding_of_the_exact_one(dtype):
    given = torch.randn(3, 2, 2, 24, 16).to(dtype)

    def run(x):
        def loss(query):
            return functional.scaled_dot_product_attention(query, x[1], x[2]).float().square().sum()

        result, alone, slopes = attend(*x, is_causal=True)
        return result, alone, *slopes, torch.func.grad(loss)(x[0])

    found = run(given.to("ocl"))
    assert torch.equal(found[0], found[1])
    for ours, exact in zip(found, run(given.double()), strict=True):
        assert (ours.cpu() - exact).norm() < torch.finfo(dtype).eps * exact.norm()


def test_causal_attention_does_not_see_a_later_key_that_is_infinite():
    query, key, value = torch.randn(3, 1, 1, 6, 8)
    key[0, 0, 4, 1] = math.inf
    functions = [lambda *given: [y[:, :, :4] for y in attend(*given, is_causal=True)[:2]]]
    assert_as_on_the_cpu(functions, query, key, value, atol=1e-5, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_conversions_to_complex_types_that_the_compiler_lacks():
    x = torch.tensor([[1.5, -0.0, math.inf], [math.nan, 1e-3, 7e4]])
    functions = [
        lambda x, z: x.T.cdouble(),
        lambda x, z: x.chalf().cfloat(),
        lambda x, z: (x > 1).cdouble(),
        lambda x, z: z.conj().cdouble(),
        lambda x, z: z.cdouble()[:, ::2].copy_(x[0, :2]).cfloat(),
    ]
    assert_as_on_the_cpu(functions, x, torch.complex(x, x.flip(1)))
