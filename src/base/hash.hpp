#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace anygpu {

/// 128 bits as 32 hexadecimal digits, the same on every machine: names things on disk.
std::string digest(std::string_view bytes);

/// Of the sources of this build. See cmake/source_digest.cmake.
const char* source_digest();

/// For hash tables.
constexpr uint64_t mix(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed * 0xD6E8FEB86659FD93U + value + 1) * 0x9E3779B97F4A7C15U;
  return mixed ^ (mixed >> 29U);
}

}  // namespace anygpu
