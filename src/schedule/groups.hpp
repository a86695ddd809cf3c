#pragma once

#include "schedule/body.hpp"
#include "schedule/storage.hpp"

namespace anygpu {

/// Stored values that are made in one pass over the same positions.
struct Group {
  /// Nodes that shape the kernel: none for a map; a contraction; a transform; reductions over the
  /// same points; a scatter; or a loop, branch or host call.
  std::vector<int> leaders;
  /// Pointwise values with as many elements as the leaders' results, in the graph's order.
  Values followers;
  Size elements = 0;

  Values reads;
  /// Of `reads`, those that some position reads elsewhere than at its own element.
  Values scattered_reads;
  Values writes;  ///< What other groups or the caller need.
  bool has_effect = false;
  std::vector<int> predecessors;  ///< Positions in the list of groups.
};

/// For each result of a graph, the parameter whose buffer it should take over, or -1.
using Aliases = std::vector<int>;

/// The second half of fusion: puts stored values into groups, in an order they can run in. A group
/// that overwrites a parameter comes after that parameter's other readers, where it can.
std::vector<Group> form_groups(const Graph& graph, const std::vector<bool>& stored,
                               const Aliases& aliases, const DeviceProfile& device,
                               const FusedOperands& fused = {});

}  // namespace anygpu
