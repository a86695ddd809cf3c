#pragma once

#include "schedule/bundles.hpp"
#include "schedule/kernel.hpp"

namespace anygpu {

/// Traces the bodies of the kernel that computes the bundle.
/// Its template's parameters are left for choose_parameters().
Kernel describe_kernel(const Graph& graph, const std::vector<bool>& stored, const Bundle& bundle,
                       const DeviceProfile& device);

}  // namespace anygpu
