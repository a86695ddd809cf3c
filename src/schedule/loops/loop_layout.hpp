#pragma once

#include "schedule/kernel.hpp"
#include "target/device_profile.hpp"

namespace anygpu {

/// A group takes several rows of a batch if one has fewer elements.
constexpr int64_t kFewestPositions = 128;

/// The bytes of local memory that a group may use.
int64_t room_for_loops(const DeviceProfile& device);

/// Chooses the items and the reductions' layouts, and estimates the time. False if the loop does
/// not fit into local memory, or if a group would run for so long that a watchdog might end it.
bool choose_layout(LoopWork& work, const DeviceProfile& device);

}  // namespace anygpu
