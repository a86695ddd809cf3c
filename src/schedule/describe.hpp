#pragma once

#include "schedule/groups.hpp"
#include "schedule/kernel.hpp"

namespace anygpu {

/// Traces the bodies of the kernel that computes the groups: one with leaders, or several maps.
/// Its template's parameters are left for choose_parameters().
Kernel describe_kernel(const Graph& graph, const std::vector<bool>& stored,
                       const std::vector<Group>& groups, const DeviceProfile& device);

}  // namespace anygpu
