#pragma once

// Appends arithmetic, sums and products to a graph.

#include "ir/graph.hpp"

namespace anygpu {

Value splat(Graph& graph, Scalar value, const Shape& shape);
/// A tensor of the same type as `like`, with `value` everywhere.
Value splat_like(Graph& graph, Value like, double value);
Value constant(Graph& graph, Tensor tensor);
/// `value` is written in the variables of `axes_of(type.shape)`.
Value iota(Graph& graph, const Type& type, const Index& value);

/// Any Fn but Convert and Bitcast.
Value apply(Graph& graph, Fn fn, const Values& operands);
Value convert(Graph& graph, Value operand, DType dtype);
Value bitcast(Graph& graph, Value operand, DType dtype);

/// A region that applies `fn` to two scalars.
Graph binary_region(Fn fn, DType dtype);

/// Whether the start values are known to change nothing if the region takes them in again.
bool may_repeat(const Graph& graph, const Values& starts, const Graph& region);
/// The start values count once, even if they are not the region's identity. Sums and products of
/// 16-bit floats run in float32: a running sum in bfloat16 stops growing after 256 equal terms.
Values reduce(Graph& graph, const Values& operands, const Values& starts, Reduce how, Graph region);
Value sum(Graph& graph, Value operand, const Ints& dims);

/// These work in the arithmetic type of `dtype`, and round once at the end.
Value contract(Graph& graph, Value lhs, Value rhs, const Contraction& labels, DType dtype);
Value convolve(Graph& graph, Value input, Value filter, const Convolution& how, DType dtype);

/// Appends the callee's nodes and returns its results.
Values inline_call(Graph& graph, const Graph& callee, const Values& arguments);

}  // namespace anygpu
