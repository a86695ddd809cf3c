#pragma once

#include <cstdlib>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/system.hpp"

namespace anygpu {

/// Each target defines it. It may refuse the bytes with any error but an internal one.
void read_outside_bytes(std::string_view bytes);

/// Below the folder that the target was started in.
inline std::filesystem::path scratch_folder() { return text("scratch{}", process_id()); }

}  // namespace anygpu

// NOLINTNEXTLINE(misc-definitions-in-headers, readability-identifier-naming): libFuzzer's entry.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    anygpu::read_outside_bytes({data, size});
  } catch (const anygpu::Error& error) {
    if (error.fault() == anygpu::Fault::Internal) throw;
  }
  return 0;
}
