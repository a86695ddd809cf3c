"""The steps of `nn.SyncBatchNorm`, for which PyTorch has no kernels on the CPU."""

import torch

from anygpu._torch.decompositions.table import Tensor, along, aten, defines, widened


def _all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _by_channel(x: Tensor, *lines: Tensor) -> list[Tensor]:
    return [along(line, 1, x.dim()) for line in lines]


@defines(aten.batch_norm_stats.default)
def statistics(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(widened(x), _all_but_channels(x), correction=0)
    return mean, (variance + eps).rsqrt()


@defines(aten.batch_norm_gather_stats_with_counts.default)
def joined_statistics(
    _x: Tensor, means: Tensor, inverse_deviations: Tensor, running_mean: Tensor,
    running_var: Tensor, momentum: float, eps: float, counts: Tensor,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    counts = counts.to(means.dtype)[:, None]
    count = counts.sum()
    mean = (means * counts).sum(0) / count
    squares = (inverse_deviations**-2 - eps + (means - mean) ** 2) * counts
    squares = torch.where(counts > 0, squares, 0).sum(0)
    for running, now in ((running_mean, mean), (running_var, squares / (count - 1))):
        if running is not None:
            running.copy_((1 - momentum) * running + momentum * now)
    return mean, (squares / count + eps).rsqrt()


@defines(aten.batch_norm_elemt.default)
def normalized(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, inverse_deviation: Tensor, _eps: float
) -> Tensor:
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    mean, scale = _by_channel(x, mean, scale)
    y = (x - mean) * scale
    return (y if bias is None else y + along(bias, 1, x.dim())).to(x.dtype)


@defines(aten.batch_norm_backward_reduce.default)
def sums_of_gradient(
    back: Tensor, x: Tensor, mean: Tensor, inverse_deviation: Tensor, weight: Tensor, *_wanted: bool
) -> tuple[Tensor, ...]:
    dims, dtype = _all_but_channels(x), (mean if weight is None else weight).dtype
    plain, weighted = widened(back).sum(dims), (back * (x - along(mean, 1, x.dim()))).sum(dims)
    return plain, weighted, (weighted * inverse_deviation).to(dtype), plain.to(dtype)


@defines(aten.batch_norm_backward_elemt.default)
def gradient(
    back: Tensor, x: Tensor, mean: Tensor, inverse_deviation: Tensor, weight: Tensor,
    plain: Tensor, weighted: Tensor, counts: Tensor,
) -> Tensor:  # fmt: skip
    count = counts.sum()
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    slope = weighted * inverse_deviation**2 / count
    mean, shift, slope, scale = _by_channel(x, mean, plain / count, slope, scale)
    return ((back - shift - (x - mean) * slope) * scale).to(x.dtype)
