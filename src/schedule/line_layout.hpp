#pragma once

#include "schedule/kernel.hpp"

namespace anygpu {

/// Deals the lines out to groups, items and lanes. A generic kernel has one of a few layouts.
void choose_layout(LineWork& work, bool generic, const DeviceProfile& device);

}  // namespace anygpu
