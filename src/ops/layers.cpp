#include "ops/layers.hpp"

#include <numbers>

#include <cmath>
#include "base/error.hpp"
#include "base/lists.hpp"
#include "ops/pooling.hpp"
#include "ops/scanning.hpp"
#include "ops/sorting.hpp"

namespace anygpu {
namespace {

constexpr double kCubic = 0.044715;
/// The root of 2 / pi.
constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

Expr exponential(const Expr& x) { return apply(Fn::Exp, {x}); }

Expr scalar_parameter(Graph& region, DType dtype) {
  return {region, region.add_parameter({dtype, {}})};
}

Ints with_first_two_swapped(size_t rank) {
  return concat({1, 0}, sublist(sequence(static_cast<int64_t>(rank)), 2));
}

Expr convolved(const Expr& input, const Expr& filter, const Convolution& how) {
  return input.with(convolve(input.graph(), input.value(), filter.value(), how, input.dtype()));
}

}  // namespace

Expr floor_remainder(const Expr& a, const Expr& b) {
  const Expr rest = a % b;
  const Expr zero = is_float(b.dtype()) ? where(b < 0, b.filled(-0.0), 0) : b.filled(0);
  return where(equal(rest, 0), zero, where((rest < 0) ^ (b < 0), rest + b, rest));
}

Expr softplus(const Expr& x) {
  return larger(x, 0) + apply(Fn::Log1p, {exponential(-magnitude(x))});
}

Expr sigmoid(const Expr& x) { return 1 / (1 + exponential(-x)); }

Expr gelu_gate(const Expr& x, bool is_approximate) {
  return 0.5 * (1 + (is_approximate ? apply(Fn::Tanh, {kSlope * (x + kCubic * x * x * x)})
                                    : apply(Fn::Erf, {x * (1 / std::numbers::sqrt2)})));
}

Expr gelu_slope(const Expr& x, bool is_approximate) {
  const Expr gate = gelu_gate(x, is_approximate);
  return gate + x * (is_approximate ? 2 * kSlope * gate * (1 - gate) * (1 + 3 * kCubic * x * x)
                                    : kSlope / 2 * exponential(-0.5 * x * x));
}

Expr mean_of(const Expr& x, const Ints& dims) {
  return x.reduced(Fn::Add, dims) / static_cast<double>(product(pick(x.shape(), dims)));
}

Expr softmax(const Expr& x, int64_t dim) {
  const Expr powers = exponential(x - x.reduced(Fn::Max, {dim}));
  // The sum is at least 1. Dividing a zero, as a mask leaves many, is slow on a GPU.
  return powers * (1 / powers.reduced(Fn::Add, {dim}));
}

Expr log_softmax(const Expr& x, int64_t dim) {
  const Expr shifted = x - x.reduced(Fn::Max, {dim});
  // The largest term, 1, stays out of the sum, where it would round small ones away.
  const Expr term = exponential(shifted);
  const Expr ones = apply(Fn::Floor, {term});
  Graph add_pairs;
  const Exprs in =
      mapped(sequence(4), [&](int64_t /*i*/) { return scalar_parameter(add_pairs, x.dtype()); });
  add_pairs.results = values_of({in[0] + in[2], in[1] + in[3]});
  const Value zero = splat(x.graph(), {x.dtype()}, {});
  const Exprs sums = exprs_of(x.graph(), reduce(x.graph(), values_of({term - ones, ones}),
                                                {zero, zero}, {{dim}}, add_pairs));
  Shape kept = x.shape();
  kept[dim] = 1;
  return shifted - apply(Fn::Log1p, {sums[0] + (sums[1] - 1)}).reshaped(kept);
}

Expr masked_softmax(const Expr& x, int64_t dim) {
  return where(equal(x.reduced(Fn::Max, {dim}), -INFINITY), 0, softmax(x, dim));
}

Expr running_total(const Expr& x, Fn fn, int64_t dim) {
  const Value start = splat(x.graph(), Scalar::of(x.dtype(), fn == Fn::Mul ? 1 : 0), {});
  return x.with(
      running_totals(x.graph(), {x.value()}, {start}, dim, binary_region(fn, x.dtype()))[0]);
}

Expr running_log_sum(const Expr& x, int64_t dim) {
  if (!is_float(x.dtype())) fail(Fault::Unsupported, "it needs real numbers");
  Graph region;
  const Expr a = scalar_parameter(region, x.dtype());
  const Expr b = scalar_parameter(region, x.dtype());
  const Expr gap = where(equal(a, b), 0, -magnitude(a - b));
  region.results = {(larger(a, b) + apply(Fn::Log1p, {exponential(gap)})).value()};
  const Value start = splat(x.graph(), Scalar::of(x.dtype(), -INFINITY), {});
  return x.with(running_totals(x.graph(), {x.value()}, {start}, dim, region)[0]);
}

Expr pooled(const Expr& x, Fn fn, const std::vector<Window>& windows) {
  const Value start = splat(x.graph(), Scalar::of(x.dtype(), fn == Fn::Add ? 0 : -INFINITY), {});
  return x.with(
      reduce_windows(x.graph(), {x.value()}, {start}, windows, binary_region(fn, x.dtype()))[0]);
}

Exprs largest_in_windows(const Expr& x, const Expr& positions, const std::vector<Window>& windows) {
  Graph& graph = x.graph();
  return exprs_of(graph, reduce_windows(graph, {x.value(), positions.value()},
                                        extreme_starts(graph, Fn::Max, x.dtype()), windows,
                                        extreme_region(Fn::Max, x.dtype())));
}

Expr window_counts(const Expr& like, const std::vector<Window>& windows,
                   const std::vector<Range>& counted) {
  Expr count = like.with(splat(like.graph(), Scalar::of(DType::S32, 1), {}));
  for (int64_t dim = 0; dim < like.rank(); ++dim) {
    const Window& window = windows.at(dim);
    const auto size = static_cast<double>(window.size);
    const int64_t last =
        (like.size(dim) - 1) * window.stride + (window.size - 1) * window.dilation - window.pad_low;
    if (-window.pad_low >= counted[dim].low && last <= counted[dim].high) {
      count = count * size;
      continue;
    }
    const auto taps_before = [&](int64_t position) {
      const auto step = static_cast<double>(window.dilation);
      const Expr gap = static_cast<double>(position + window.pad_low) -
                       like.positions(dim) * static_cast<double>(window.stride);
      return smaller((larger(gap, 0) + (step - 1)) / step, size);
    };
    count = count * (taps_before(counted[dim].high + 1) - taps_before(counted[dim].low));
  }
  return count.to(like.dtype());
}

Graph extreme_region(Fn max_or_min, DType dtype) {
  Graph region;
  const Expr a = scalar_parameter(region, dtype);
  const Expr at_a = scalar_parameter(region, DType::S32);
  const Expr b = scalar_parameter(region, dtype);
  const Expr at_b = scalar_parameter(region, DType::S32);
  const auto beats = [&](const Expr& x, const Expr& y) {
    return max_or_min == Fn::Max ? is_less(y, x) : (x < y) | (is_nan(x) & !is_nan(y));
  };
  const Expr stays = beats(a, b) | ((!beats(b, a)) & (at_a < at_b));
  region.results = {where(stays, a, b).value(), where(stays, at_a, at_b).value()};
  return region;
}

Values extreme_starts(Graph& graph, Fn max_or_min, DType dtype) {
  return {splat(graph, Scalar::of(dtype, max_or_min == Fn::Max ? -INFINITY : INFINITY), {}),
          splat(graph, Scalar::of(DType::S32, INFINITY), {})};
}

Exprs extreme(const Expr& x, Fn max_or_min, int64_t dim) {
  Graph& graph = x.graph();
  const Values pairs{x.value(), x.positions(dim).spread(x.shape()).value()};
  return exprs_of(graph, reduce(graph, pairs, extreme_starts(graph, max_or_min, x.dtype()), {{dim}},
                                extreme_region(max_or_min, x.dtype())));
}

Expr PlainConvolution::forward(const Expr& input, const Expr& filter) const {
  const Ints plain = sequence(std::ssize(windows) + 2);
  return convolved(input, filter, {plain, plain, plain, windows, groups, 1, precision});
}

Expr PlainConvolution::input_gradient(const Expr& back, const Expr& filter,
                                      const Shape& input) const {
  const Ints plain = sequence(std::ssize(input));
  Convolution how{plain, with_first_two_swapped(input.size()), plain, {}, groups, 1, precision};
  how.skips_padding = true;
  for (const Window& window : windows) {
    const auto dim = std::ssize(how.windows) + 2;
    const int64_t low = (window.size - 1) * window.dilation - window.pad_low;
    const int64_t high = input[dim] - 1 + window.pad_low - (back.size(dim) - 1) * window.stride;
    how.windows.push_back({window.size, 1, low, high, window.stride, window.dilation});
  }
  const Shape taps = sublist(filter.shape(), 2);
  const int64_t features = filter.size(0) / groups;
  const Expr regrouped = filter.reshaped({groups, features, filter.size(1) * product(taps)})
                             .transposed({1, 0, 2})
                             .reshaped(concat({features, input[1]}, taps));
  return convolved(back, (groups == 1 ? filter : regrouped).reversed(sublist(plain, 2)), how);
}

Expr PlainConvolution::filter_gradient(const Expr& back, const Expr& input) const {
  const Ints swapped = with_first_two_swapped(windows.size() + 2);
  Convolution how{swapped, swapped, swapped, {}, 1, groups, precision};
  for (const Window& window : windows) {
    const auto dim = std::ssize(how.windows) + 2;
    const int64_t reach =
        (back.size(dim) - 1) * window.stride + (window.size - 1) * window.dilation + 1;
    how.windows.push_back({back.size(dim), window.dilation, window.pad_low,
                           reach - window.pad_low - input.size(dim), 1, window.stride});
  }
  return convolved(input, back, how);
}

}  // namespace anygpu
