#pragma once

#include <map>
#include "schedule/kernel.hpp"
#include "target/device_profile.hpp"

namespace anygpu {

/// What float64 in software adds to the body's cost.
int emulated_cost(const Body& body, const DeviceProfile& device);

/// How long a kernel with its hints for sizes may be expected to take at worst, with no help from
/// caches and at a quarter of the device's rates. It is for staying clear of watchdogs, not for
/// choosing.
double cautious_seconds(const Kernel& kernel, const DeviceProfile& device);

/// In how many launches a kernel of that length stays clear of a watchdog. A CPU has none.
int64_t pieces_for(double seconds, const DeviceProfile& device);

/// What its time is proportional to.
Size points_of(const Kernel& kernel);

/// For each tensor, the bytes that the kernel's accesses ask for, cached or not.
std::map<Value, Size> bytes_asked(const Kernel& kernel);

}  // namespace anygpu
