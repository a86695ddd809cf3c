#pragma once

namespace anygpu::inference {

/// Drivers may crash if the process exits under their queued work. Call it once a device is open.
void finish_devices_at_exit();

}  // namespace anygpu::inference
