#pragma once

#include "schedule/bundles.hpp"
#include "schedule/kernel.hpp"

namespace anygpu {

Workarounds workarounds_for(const DeviceProfile& device);

/// Traces the bodies of the kernel that computes the bundle.
/// Its template's parameters are left for choose_parameters().
Kernel describe_kernel(const Graph& graph, const std::vector<bool>& stored, const Bundle& bundle,
                       const DeviceProfile& device);

/// Works out what follows from the bodies: the rest of the name, and the width of the indices.
void complete(Kernel& kernel, const DeviceProfile& device);

}  // namespace anygpu
