#pragma once

#include "schedule/kernel.hpp"

namespace anygpu {

/// Updates that may meet are applied in turn by one item. `stored` says which values are in memory.
MapSection describe_scatter(const Graph& graph, const std::vector<bool>& stored, const Node& node,
                            const DeviceProfile& device);

}  // namespace anygpu
