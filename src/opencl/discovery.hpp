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
  void* id = nullptr;
};

/// The devices of all platforms, in the loader's order. A broken platform is passed over.
std::vector<DeviceInfo> discover_devices();

}  // namespace anygpu::opencl
