#pragma once

#include "base/error.hpp"

namespace anygpu::backend {

constexpr std::string_view kLostDevice = "the device was lost";

/// For all that is asked of a device after queued work has failed.
[[noreturn]] inline void fail_as_lost(std::string_view cause) {
  fail(Fault::Driver,
       "{}, with all that was on it: queued work failed: {}. Start the program again.", kLostDevice,
       cause);
}

}  // namespace anygpu::backend
