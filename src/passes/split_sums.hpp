#pragma once

#include "ir/graph.hpp"

namespace anygpu {

/// The contraction's sums over each `length` terms, as [parts, its `shape`...].
Value contract_in_parts(Graph& graph, const Contraction& op, const Values& operands,
                        const Shape& shape, int64_t length);

}  // namespace anygpu
