#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

namespace anygpu {

/// Calls the user's function with that number, for a HostCall. Tensors travel as their bytes.
using HostDispatcher = std::vector<std::string> (*)(int64_t function,
                                                    const std::vector<std::string>& operands);

/// The front end that numbers the functions sets it.
inline std::atomic<HostDispatcher>& host_dispatcher() {
  static std::atomic<HostDispatcher> dispatcher = nullptr;
  return dispatcher;
}

}  // namespace anygpu
