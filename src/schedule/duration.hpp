#pragma once

#include <map>
#include "schedule/kernel.hpp"
#include "target/device_profile.hpp"

namespace anygpu {

/// What float64 in software adds to the body's cost.
int emulated_cost(const Body& body, const DeviceProfile& device);

/// How long a kernel of constant sizes may be expected to take at worst, with no help from caches
/// and at a quarter of the device's rates. It is for staying clear of watchdogs, not for choosing.
double cautious_seconds(const Kernel& kernel, const DeviceProfile& device);

/// For each tensor, the bytes that the kernel's accesses ask for, cached or not.
std::map<Value, double> bytes_asked(const Kernel& kernel);

}  // namespace anygpu
