#include "target/device_profile.hpp"

#include "base/lists.hpp"

namespace anygpu {

int64_t DeviceProfile::max_kernel_buffers() const {
  return std::min<int64_t>(max_argument_bytes, 1024) * 3 / 4 / (kPointerBytes + kOffsetBytes);
}

bool DeviceProfile::avoids(std::string_view variant) const { return contains(avoided, variant); }

}  // namespace anygpu
