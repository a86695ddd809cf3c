#pragma once

#include "schedule/kernel.hpp"

namespace anygpu {

/// Updates that may meet are applied in turn by one item. `stored` says which values are in memory.
MapSection describe_scatter(const Graph& graph, const std::vector<bool>& stored, const Node& node,
                            const DeviceProfile& device);

/// Whether the node is a scatter whose items may meet in an element, which keeps the largest.
bool is_atomic_scatter(const Graph& graph, const Node& node);

}  // namespace anygpu
