#pragma once

#include "ir/graph.hpp"
#include "passes/rewrite.hpp"
#include "target/device_profile.hpp"

namespace anygpu {

/// The contraction's sums over each `length` terms, as [parts, its `shape`...].
Value contract_in_parts(Graph& graph, const Contraction& op, const Values& operands,
                        const Shape& shape, int64_t length);

/// Sums of s32 are the same in any order. So a histogram of them is made by atomic additions, into
/// so many copies that few updates wait for each other. 0 for any other scatter.
int64_t atomic_parts(const Graph& graph, const Draft& draft, const DeviceProfile& device);

/// Into how many parts split_sums() cuts the updates of a scatter.
int64_t parts_of_scatter(const Graph& graph, const Draft& draft, const DeviceProfile& device);

}  // namespace anygpu
