#pragma once

// How a kernel gets its arguments, for the printer and for launches. They are words: two for the
// address of each tensor, and then one or two for each scalar. They are pushed as constants if they
// fit. If not, the first two constants are the address of a table that holds them.

#include <array>
#include <cstddef>
#include <cstdint>

namespace anygpu::vulkan {

/// The 128 bytes that every driver has.
using PushConstants = std::array<uint32_t, 32>;

/// The last constant is the number of a dispatch's first group, since a launch may take several.
constexpr uint32_t kFirstGroupWord = 31;

constexpr bool needs_table(std::size_t words) { return words > kFirstGroupWord; }
constexpr uint32_t words_of_scalar(int64_t bytes) { return bytes > 4 ? 2 : 1; }

}  // namespace anygpu::vulkan
