#pragma once

#include "compiler/plan.hpp"
#include "schedule/schedule.hpp"

namespace anygpu {

/// Fuses the graph and its regions into kernels, generates those, and gives every stored tensor a
/// slot. The temporaries have no place yet.
Plan fuse_into_launches(const Graph& graph, const Aliases& aliases, int scalars,
                        const DeviceProfile& device, const ScheduleOptions& options);

/// Packs them into arenas by their lifetimes.
void place_temporaries(Plan& plan, int64_t arena_limit);

}  // namespace anygpu
