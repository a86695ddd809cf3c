#include "target/device_profile.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace anygpu {

int64_t DeviceProfile::max_kernel_buffers() const {
  return std::min<int64_t>(max_argument_bytes, 1024) * 3 / 4 / 12;
}

DeviceProfile known_profile(std::string_view name) {
  require(lower_case(name) == "rx580", "there is no device profile '{}'; known: rx580", name);
  return {.name = "Radeon RX 580",
          .compute_units = 36,
          .max_allocation_bytes = int64_t{2} << 30,
          .memory_bytes = int64_t{8} << 30,
          .cycles_per_second = 1.34e9,
          .bytes_per_second = 256e9};
}

}  // namespace anygpu
