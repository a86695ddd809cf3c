#pragma once

#include <map>

#include "ir/graph.hpp"
#include "target/device_profile.hpp"

namespace anygpu {

/// Whether a kernel can compute any one element of the node from a few elements of its operands.
bool is_pointwise(const Node& node);

/// The loops that are one kernel each, with the operands that the kernel computes on its way in.
using FusedOperands = std::map<const Node*, Ints>;

/// Whether the node takes that operand as a whole tensor in memory, and not element by element.
bool takes_whole(const Node& node, size_t operand, const FusedOperands& fused);

/// The first half of fusion: says for each value whether it is written to memory. Every other value
/// is computed inside the kernels that use it. A value that is needed more than once an element is
/// computed again each time if that costs less than a launch and a round trip through memory.
std::vector<bool> choose_stored(const Graph& graph, const DeviceProfile& device,
                                const FusedOperands& fused = {});

}  // namespace anygpu
