#pragma once

#include "ops/expression.hpp"

namespace anygpu {

// Appends what frameworks have as single ops, and JAX spells out by itself.

/// With the divisor's sign.
Expr floor_remainder(const Expr& a, const Expr& b);
Expr sigmoid(const Expr& x);
/// log(1 + exp(x)), which does not overflow.
Expr softplus(const Expr& x);
/// The share of its input that a GELU lets through, exactly or by the hyperbolic tangent.
Expr gelu_gate(const Expr& x, bool is_approximate);
Expr gelu_slope(const Expr& x, bool is_approximate);

/// The dimensions stay, with size 1.
Expr mean_of(const Expr& x, const Ints& dims);
Expr softmax(const Expr& x, int64_t dim);
Expr log_softmax(const Expr& x, int64_t dim);
/// Gives zeros where a whole row is minus infinity.
Expr masked_softmax(const Expr& x, int64_t dim);

/// Of Add or Mul.
Expr running_total(const Expr& x, Fn fn, int64_t dim);
/// The logarithm of the running total of the exponentials.
Expr running_log_sum(const Expr& x, int64_t dim);

/// Add or Max over each window. There is one Window a dimension.
Expr pooled(const Expr& x, Fn fn, const std::vector<Window>& windows);
/// The largest element of each window, and its element of `positions` (s32).
Exprs largest_in_windows(const Expr& x, const Expr& positions, const std::vector<Window>& windows);
/// For each element of a pooled tensor, how many of its window's taps lie within the ranges.
Expr window_counts(const Expr& like, const std::vector<Window>& windows,
                   const std::vector<Range>& counted);

/// A region over (value, s32 position) pairs that keeps the largest value for Max, or the smallest
/// for Min. NaN wins, and of equals the first does. Then its start values.
Graph extreme_region(Fn max_or_min, DType dtype);
Values extreme_starts(Graph& graph, Fn max_or_min, DType dtype);
/// That value and its position along a dimension, which is dropped.
Exprs extreme(const Expr& x, Fn max_or_min, int64_t dim);

/// A convolution with the channels first, of [batch, channels, …] by [features, channels of a
/// group, …]. Its gradients are convolutions too.
struct PlainConvolution {
  std::vector<Window> windows;
  int64_t groups = 1;
  Precision precision = Precision::Full;

  Expr forward(const Expr& input, const Expr& filter) const;
  /// Also a transposed convolution.
  Expr input_gradient(const Expr& back, const Expr& filter, const Shape& input) const;
  Expr filter_gradient(const Expr& back, const Expr& input) const;
};

}  // namespace anygpu
