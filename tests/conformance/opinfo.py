"""PyTorch's OpInfo entries against the CPU. A case is an entry in one type: forward, backward, or
its error samples. Forward takes samples, reference inputs, `out=` and the op in place. Each float
case is run again with an infinity or a NaN put in."""

import dataclasses
import re

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_leaves
from torch_judge import (
    FLOATS,
    POISONS,
    Place,
    Trial,
    chance_for,
    gradients,
    judge,
    judge_errors,
    some_of,
    tensors_in,
    type_name,
    with_poison,
)

ENTRIES = {op.full_name: op for op in op_db}
TYPES = [*FLOATS, torch.int64, torch.uint8, torch.bool]
MOST_ELEMENTS = 20000  # Of a reference input. The larger ones differ in nothing else.
# Their numbers are drawn or left unset, so only shapes and types can be held against the CPU's.
# tests/python/torch/test_torch_tensors.py checks the distributions.
UNSET = re.compile(
    r"(new_)?empty.*|rand.*|bernoulli|cauchy|exponential|geometric|log_normal|multinomial|normal.*"
    r"|uniform|resize_.*|.*dropout.*|.*rrelu|.*_lowrank"
)
# Which of equal elements they pick is not defined, so they get inputs without ties.
PICKING = re.compile(r"(arg|m)?sort|topk|kthvalue|(masked\.|nan)?median|(nan)?quantile|mode")
# What the CPU makes of an infinity or a NaN is not defined: in LAPACK, in FFTs, in sorts that
# expect an order, and in polynomials, whose recurrence then returns a variable that it never set.
# Its kernels of attention differ among themselves.
UNPOISONED = re.compile(
    r"linalg\.(?!cross|diagonal|vecdot|vector_norm|multi_dot|vander).*|fft\.(?!i?fftshift).*|i?stft"
    r"|lu.*|cholesky.*|qr|geqrf|ormqr|svd|pinverse|logdet|matrix_exp|triangular_solve|norm\.nuc"
    r"|mode|unique|.*_polynomial_.*|.*scaled_dot_product.*"
)


def cases(backward):
    return [
        pytest.param(name, dtype, id=f"{name}-{type_name(dtype)}")
        for name, op in ENTRIES.items()
        for dtype in TYPES
        if dtype in op.supported_dtypes("cpu")
        and (not backward or (op.supports_autograd and dtype in FLOATS))
        and (not backward or dtype in op.supported_backward_dtypes("cpu"))
    ]


def recombined(name, result, given, options):
    """A factorisation is judged by what defines it, since right answers differ."""
    if name in ("native_batch_norm", "_native_batch_norm_legit") and not given[-3]:
        return result[0]  # Out of training, the CPU saves no statistics and a GPU does.
    if re.fullmatch(r"_?native_(batch|layer)_norm.*|_batch_norm_with_update", name):
        return [x.to(result[0].dtype) for x in result[:3]]  # A GPU keeps statistics in float32.
    if name in ("svd", "linalg.svd", "svd_lowrank", "pca_lowrank"):
        left, values, right = result
        if left.numel() == 0 or options.get("compute_uv") is False:
            return values
        rank = values.shape[-1]
        right = right if name == "linalg.svd" else right.mH
        return values, left[..., :rank] * values[..., None, :] @ right[..., :rank, :]
    if name in ("linalg.eigh", "linalg.eig", "linalg.eigvals"):
        values = result if name == "linalg.eigvals" else result[0]
        parts = [values.real, values.imag] if values.is_complex() else [values]
        parts = [part.sort(-1).values for part in parts]
        if name == "linalg.eigvals":
            return parts
        return parts, result[1] * values[..., None, :] @ torch.linalg.inv(result[1])
    if PICKING.fullmatch(name) and ties(given[0]):
        return without_positions(name, result, given, options)
    return result


def ties(x):
    """Whole numbers keep theirs, since truth values have too few others."""
    return not x.is_floating_point()


def without_positions(name, result, given, options):
    if name == "argsort" and not options.get("stable"):
        return given[0].gather(options.get("dim", (*given, -1)[1]), result)
    return result[0] if isinstance(result, tuple) and not options.get("stable") else result


def untied(x):
    """Distinct floats of either sign, in a seeded order. NaNs stay."""
    steps = torch.randperm(x.numel()).view(x.shape)
    narrow = torch.float16 if x.dtype == torch.float16 else torch.bfloat16
    distinct = (steps // 2 + 0x3800).short().view(narrow).to(x.dtype) * (1 - steps % 2 * 2)
    return torch.where(x.isnan(), x, distinct).detach().requires_grad_(x.requires_grad)


def arguments(name, sample, place):
    given, options = place(((sample.input, *sample.args), sample.kwargs))
    if name == "tensor_split":
        given = (given[0], *sample.args)  # Its indices must be on the CPU.
    if "linear_cross_entropy" in name and (choices := options.get("options")):
        # Left to itself, PyTorch picks another precision for the CPU than for other devices.
        policy = "compact" if choices.acc_policy == "auto" else choices.acc_policy
        dtype = given[0].dtype if place.is_wide else choices.acc_dtype or given[0].dtype
        options["options"] = dataclasses.replace(choices, acc_policy=policy, acc_dtype=dtype)
    if "fractional_max_pool" in name and options.get("_random_samples") is None:
        x, dims = given[0], int(name[-2])
        shape = len(x) if x.dim() == dims + 2 else 1, x.shape[-dims - 1], dims
        drawn = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        options["_random_samples"] = place(drawn.to(sample.input.dtype))
    return given, options


def forward(name, sample, place):
    given, options = arguments(name, sample, place)
    result = recombined(name, ENTRIES[name](*given, **options), given, options)
    # A normalisation updates its statistics.
    return result, tensors_in((given[1:], options)) if "_norm" in name else []


def in_place(name, sample, place):
    given, options = arguments(name, sample, place)
    return ENTRIES[name].inplace_variant(*given, **options), given[0]


def into_outs(name, sample, place, is_strided):
    """Into empty tensors, which the op must resize, or into every other element of larger ones."""
    given, options = arguments(name, sample, Place("cpu", place.is_wide))
    model = ENTRIES[name](*given, **options)

    is_strided = is_strided and place.device != "cpu"  # Some of its kernels ignore the strides.

    def out_for(x):
        whole = torch.ones((*x.shape, 2) if is_strided else 0, dtype=x.dtype).to(place.device)
        return whole[..., 1] if is_strided else whole

    out = out_for(model) if isinstance(model, torch.Tensor) else tuple(map(out_for, model))
    given, options = arguments(name, sample, place)
    ENTRIES[name](*given, **options, out=out)
    if place.device == "cpu":  # Some ops never write their out, on any device.
        assert [x.shape for x in tensors_in(out)] == [x.shape for x in tensors_in(model)]
    return recombined(name, out, given, options)


def backward(name, sample, place, dtype, spoil=lambda backs: backs):
    given, options = arguments(name, sample, place)
    result = recombined(name, ENTRIES[name](*given, **options), given, options)
    if name in ("linalg.lstsq", "linalg.lstsq.grad_oriented", "linalg.slogdet", "lu", "lu_unpack"):
        result = sample.output_process_fn_grad(result)
    return gradients(result, (given, options), dtype, spoil)


def trial(name, sample, dtype, function, *more):
    rates = [sample.kwargs.get("dropout_p", 0), sample.args[9] if "multi_head" in name else 0]
    summary = re.sub(
        r'device="cpu", |dtype=torch\.|Tensor|size=|, broadcasts_.*', "", sample.summary()
    )
    # The gradient of an operand that was broadcast is a sum.
    kinds = UnaryUfuncInfo if function is backward else UnaryUfuncInfo | BinaryUfuncInfo
    return Trial(
        f"{function.__name__}{summary.removeprefix('SampleInput')}",
        lambda place: function(name, sample, place, *more),
        is_drawn=bool(UNSET.fullmatch(name)) or any(rates),
        is_elementwise=isinstance(ENTRIES[name], kinds),
        dtype=dtype,
    )


def poisoned(name, sample, seed, poisons=POISONS):
    (x, *args), kwargs = Place("cpu")(((sample.input, *sample.args), sample.kwargs))
    with_poison(tensors_in(x), seed, poisons)
    return type(sample)(x, args=tuple(args), kwargs=kwargs, name=f"{name}, poisoned")


def as_poisoned(one):
    return dataclasses.replace(one, label=f"poisoned {one.label}", is_poisoned=True)


def takes_poison(name, dtype):
    return dtype in FLOATS and not UNPOISONED.fullmatch(name) and not UNSET.fullmatch(name)


def usable(name, samples):
    def is_cuda(value):
        where = value.device if isinstance(value, torch.Tensor) else value
        return isinstance(where, str | torch.device) and "cuda" in str(where)

    samples = [
        s for s in samples if not any(map(is_cuda, tree_leaves((s.input, s.args, s.kwargs))))
    ]
    for sample in samples:
        if PICKING.fullmatch(name) and not ties(sample.input):
            sample.input = untied(sample.input)
    return samples


def kind(sample):
    """Reference inputs of each kind are taken before a second of any."""
    tensors = tensors_in((sample.input, sample.args, sample.kwargs))
    tensors = [x for x in tensors if x.layout == torch.strided]
    floats = [x for x in tensors if x.is_floating_point() and x.itemsize > 1]
    if not all(x.isfinite().all() for x in floats):
        return "not finite", [x.dim() > 0 for x in tensors]
    if len(tensors) in (1, 2) and all(x.dim() == 1 and not x.is_complex() for x in tensors):
        values = tensors[0].double()
        if (values.abs() > 100).any() or ((values == 0).any() and values.is_contiguous()):
            return "listed values", bool((values.abs() > 500).any())
    if not all(x.is_contiguous() for x in tensors):
        return "strided"
    return len({x.dtype for x in tensors}) > 1, len(tensors) > 1


@pytest.mark.parametrize(("name", "dtype"), cases(backward=False))
def test_forward(name, dtype):
    op, chance = ENTRIES[name], chance_for(name, dtype)
    samples = some_of(usable(name, op.sample_inputs("cpu", dtype, set_seed=False)), chance)
    trials = [trial(name, sample, dtype, forward) for sample in samples]
    has_free_strides = "as_strided" not in name and not name.startswith("sparse.")
    references = [sample.noncontiguous() for sample in samples[:1] if has_free_strides]
    if op.reference_inputs_func is not None:
        small = [
            sample
            for sample in op.reference_inputs("cpu", dtype, set_seed=False)
            if all(x.numel() <= MOST_ELEMENTS for x in tensors_in((sample.input, sample.args)))
        ]
        references = some_of(usable(name, small), chance, lambda sample: str(kind(sample)))
    more = [trial(name, sample, dtype, forward) for sample in references]
    if op.supports_out:
        more += [trial(name, s, dtype, into_outs, n == 0) for n, s in enumerate(samples[:2])]
    if op.inplace_variant is not None:
        more += [trial(name, s, dtype, in_place) for s in samples if not s.broadcasts_input][:2]
    # The same shapes again, so that nothing more is compiled.
    again = [
        as_poisoned(trial(name, poisoned(name, sample, chance.random()), dtype, forward))
        for sample in (samples if takes_poison(name, dtype) else [])
    ]
    judge(trials, again, more)


@pytest.mark.parametrize(("name", "dtype"), cases(backward=True))
def test_backward(name, dtype):
    op, chance = ENTRIES[name], chance_for(name, dtype)
    samples = op.sample_inputs("cpu", dtype, requires_grad=True, set_seed=False)
    samples = some_of(usable(name, samples), chance)
    trials = [trial(name, sample, dtype, backward, dtype) for sample in samples]
    in_gradient, in_input = [], []
    for sample in samples if takes_poison(name, dtype) else []:
        seed = chance.random()
        spoil = lambda backs, seed=seed: with_poison(backs, seed)  # noqa: E731
        in_gradient.append(as_poisoned(trial(name, sample, dtype, backward, dtype, spoil)))
        # The CPU's slope at a NaN depends on whether its loop was vectorised there.
        infinite = poisoned(name, sample, seed, POISONS[:2])
        in_input.append(as_poisoned(trial(name, infinite, dtype, backward, dtype)))
    judge(trials, in_gradient, in_input)


def refused(name, sample, place):
    given, options = arguments(name, sample, place)
    return ENTRIES[name](*given, **options)


@pytest.mark.parametrize("name", [name for name, op in ENTRIES.items() if op.error_inputs_func])
def test_errors(name):
    chance_for(name)
    samples = [error.sample_input for error in ENTRIES[name].error_inputs("cpu")]
    judge_errors(
        Trial(sample.summary(), lambda place, sample=sample: refused(name, sample, place))
        for sample in samples
    )
