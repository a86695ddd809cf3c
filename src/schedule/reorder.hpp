#pragma once

#include "schedule/groups.hpp"

namespace anygpu {

/// If the groups' temporaries are large, or exceed the budget, looks for an order in which a large
/// tensor is used up before the next is begun. So the pieces of sliced tensors go through their
/// layers one by one.
std::vector<Group> reorder(const Graph& graph, const std::vector<bool>& stored,
                           std::vector<Group> groups, const Aliases& aliases,
                           const DeviceProfile& device, const FusedOperands& fused, int64_t budget);

}  // namespace anygpu
