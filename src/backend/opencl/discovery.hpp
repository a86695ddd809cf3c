#pragma once

#include <vector>

#include "target/device_profile.hpp"

namespace anygpu::opencl {

struct DeviceInfo {
  DeviceProfile profile;
  std::string platform;
  std::string driver;  ///< With every version that a compiled kernel depends on.
  bool is_gpu = false;
  bool is_integrated = false;
  std::string build_options;
  bool builds_side_by_side = false;  ///< Whether its compiler may be called from several threads.
  void* id = nullptr;
  int64_t reported_units = 0;       ///< Drivers do not agree on what a compute unit is.
  bool is_registered = true;        ///< Whether the loader knows of its driver.
  double nanoseconds_per_tick = 1;  ///< Of the clock by which it times kernels.

  /// All that a compiled kernel depends on, besides its source.
  std::string identity() const;
};

/// The devices of all platforms, in the loader's order. A broken platform is passed over.
std::vector<DeviceInfo> discover_devices();

}  // namespace anygpu::opencl
