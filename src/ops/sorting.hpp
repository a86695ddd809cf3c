#pragma once

#include "ops/expression.hpp"

namespace anygpu {

/// Appends a stable sort of tensors of one shape along a dimension. The region takes two elements
/// of each tensor in turn, and says whether the first goes before the second.
Values sort(Graph& graph, const Values& operands, int64_t dim, const Graph& before);

/// With NaN as the largest.
Expr is_less(const Expr& a, const Expr& b);

/// The positions (s32) of the first `count` elements in a stable order along the dimension, in
/// which NaN is the largest. It sorts no more than it must.
Expr order_of(const Expr& x, int64_t dim, bool descending, Size count);

/// Keys (s32) of [lines, length, 1] that are from 0 to `largest`, and values of [lines, length,
/// features], both in the keys' stable order.
Exprs sorted_by_keys(const Expr& keys, const Expr& values, Size largest);

/// The first elements in order, and their positions.
Exprs sorted(const Expr& x, int64_t dim, bool descending, std::optional<Size> count = std::nullopt);

}  // namespace anygpu
