#pragma once

#include "runtime/device.hpp"

namespace anygpu {

/// Where a plan's kernels would take long to build: a plan of generic kernels that gives the first
/// results much sooner, if there is one. Like layers of different sizes share such a kernel.
///
/// There is none unless tuning is automatic, since the bits of a result then depend on timing.
std::optional<Plan> stand_in_for(const Plan& plan, const Program& program, const Strategy& strategy,
                                 const DeviceProfile& profile, Device& device);

}  // namespace anygpu
