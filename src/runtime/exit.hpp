// Drivers crash if the process destroys its static objects under their builds or queued work.
#pragma once

namespace anygpu {

/// Gives up all background work for good, and waits for the open devices.
void prepare_for_exit();

/// Has the process do that as it exits. Call it after a driver is loaded.
void prepare_at_exit();

}  // namespace anygpu
