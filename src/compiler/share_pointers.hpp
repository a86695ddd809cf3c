#pragma once

#include "compiler/plan.hpp"

namespace anygpu {

/// Gives each short launch in a loop a kernel with one pointer for all that it reads in an arena,
/// and one for all that it writes there. A loop of short kernels waits for the host, and each
/// pointer can add 7% to what a launch costs the driver.
void share_pointers(Plan& plan);

}  // namespace anygpu
