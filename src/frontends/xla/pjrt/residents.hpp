#pragma once

#include "frontends/xla/pjrt/objects.hpp"

namespace anygpu::pjrt {

/// To the device, or to the host if weights fill it.
Buffer* upload_to(DeviceHandle* place, const Type& type, std::span<const char> bytes);

/// While it lives, no other thread moves these buffers between the device and the host.
class InUse {
 public:
  InUse(DeviceHandle* place, std::span<Buffer* const> arguments);
  ~InUse();
  InUse(const InUse&) = delete;
  InUse& operator=(const InUse&) = delete;

  /// See Offloader::with_room(). The buffers that have been idle longest go first, and the
  /// arguments last, unless the work changes them.
  void with_room(const std::function<void()>& work, const std::vector<bool>& is_changed) const;

 private:
  DeviceHandle* place_;
  std::span<Buffer* const> arguments_;
  std::vector<Buffer*> distinct_;
};

}  // namespace anygpu::pjrt
