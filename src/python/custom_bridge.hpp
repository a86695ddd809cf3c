#pragma once

// What the shared library exports for users' own ops; see frontends/custom/custom.hpp.

#include <span>

#include "python/bridge.hpp"

namespace anygpu::bridge {

/// An element type, named as in ir/types.hpp, and a shape.
using ArrayType = std::pair<std::string, std::vector<int64_t>>;

/// Needs no device.
ANYGPU_EXPORT std::vector<ArrayType> custom_results(const std::string& op,
                                                    const std::vector<ArrayType>& types);
/// Uploads the inputs, runs the op, and waits for its results.
ANYGPU_EXPORT void run_custom(const std::string& op, const std::vector<ArrayType>& types,
                              const std::vector<std::span<const char>>& inputs,
                              const std::vector<std::span<char>>& results);

}  // namespace anygpu::bridge
