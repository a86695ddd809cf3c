#pragma once

#include "schedule/bundles.hpp"

namespace anygpu {

/// Lets tensors die that wait across the peak, and makes them again where they are next read: by a
/// new map from what is still there, or by their own launch once more. The bits are the same. It
/// stops when the temporaries meet the budget. With a budget of 0 it adds only maps, to a large
/// program, and only as many as take next to no time.
std::vector<Bundle> recompute(const Graph& graph, const std::vector<bool>& stored,
                              std::vector<Bundle> bundles, const Aliases& aliases,
                              const DeviceProfile& device, int64_t budget);

}  // namespace anygpu
