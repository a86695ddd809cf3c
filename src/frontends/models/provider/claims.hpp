#pragma once

#include "frontends/models/provider/calls.hpp"

namespace anygpu::provider {

struct Division {
  /// Each can be one node: no way between two of its nodes leaves it.
  std::vector<std::vector<const abi::Node*>> groups;
  std::set<std::string> left;  ///< The types of the nodes that other providers get.
};

/// Puts the nodes that we support into as few groups as there can be. A subgraph gets none: the
/// node around it is taken as a whole or not at all.
Division divide(const abi::Graph* graph);

}  // namespace anygpu::provider
