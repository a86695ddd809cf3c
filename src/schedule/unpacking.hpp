#pragma once

#include "ir/graph.hpp"
#include "target/device_profile.hpp"

namespace anygpu {

/// Whether the value is an argument of integers that is large enough to be packed weights.
bool may_be_packed(const Graph& graph, Value value);

/// Whether a product's operand is made of packed weights by views and elementwise ops. It may
/// be one of so many parts of those weights.
bool is_unpacked(const Graph& graph, Value operand, int64_t parts = 1);

/// Marks the values by which a product's operand is made of packed weights, whatever the formula.
/// The product computes those as it loads, and they are never stored.
std::vector<bool> find_unpacking(const Graph& graph, const DeviceProfile& device);

}  // namespace anygpu
