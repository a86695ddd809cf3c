#pragma once

#include "kernel/generate.hpp"
#include "target/device_profile.hpp"

namespace anygpu {

/// Deals a user's threads out to items. A block is a group where it fits. A larger one is several
/// groups if its threads share nothing, and else each item runs several threads in step.
///
/// All items must reach a barrier, and warps hand values on through local memory. So where threads
/// part ways around a step that waits, all take both ways, and each has a condition that says if
/// its loads and stores count.
///
/// The kernel writes its first `written` operands. The result's `buffers` are numbers of operands.
GeneratedKernel generate(const UserKernel& kernel, const std::vector<Type>& operands,
                         int64_t written, const DeviceProfile& device);

}  // namespace anygpu
