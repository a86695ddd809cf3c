#pragma once

#include "backend/backend.hpp"

namespace anygpu {

/// The same context, but a thread of its own hands the commands to the driver, which takes about as
/// long for a launch as a framework does for an op. Whoever waits for a command issues those before
/// it, so a short run that is read at once never changes threads.
///
/// A driver refuses a kernel at its first launch, which is therefore not put off. A command that is
/// refused later has no caller left to tell, and the device counts as lost.
std::unique_ptr<backend::Context> with_launch_thread(std::unique_ptr<backend::Context> context);

}  // namespace anygpu
