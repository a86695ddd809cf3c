#pragma once

#include "ir/graph.hpp"

namespace anygpu {

/// Appends the running totals of tensors of one shape along a dimension, in linear time. The region
/// is that of a Reduce, and the start values are its identity.
Values running_totals(Graph& graph, const Values& operands, const Values& starts, int64_t dim,
                      const Graph& region);

}  // namespace anygpu
