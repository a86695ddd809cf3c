#pragma once

#include "runtime/device.hpp"

namespace anygpu {

/// Runs a small program that uses every template, and fails if the device's answer is not the
/// interpreter's.
void self_test(Device& device);

}  // namespace anygpu
