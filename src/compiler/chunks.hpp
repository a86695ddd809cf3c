#pragma once

#include "schedule/groups.hpp"

namespace anygpu {

/// The bytes of each allocation that an argument, a result or a constant lies in: one, or the
/// chunks of one that no allocation holds. They depend on its size alone, and not on its type.
Ints chunks_of(int64_t bytes, const DeviceProfile& device);

/// Makes each such tensor flat chunks. The first chunk takes its place, and the others come after
/// all parameters, or after all results, in order. The aliases follow.
Graph split_into_chunks(Graph graph, Aliases& aliases, const DeviceProfile& device);

}  // namespace anygpu
