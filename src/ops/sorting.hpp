#pragma once

#include "ir/graph.hpp"

namespace anygpu {

/// Appends a stable sort of tensors of one shape along a dimension. The region takes two elements
/// of each tensor in turn, and says whether the first goes before the second.
Values sort(Graph& graph, const Values& operands, int64_t dim, const Graph& before);

}  // namespace anygpu
