#pragma once

#include <map>

#include "ir/graph.hpp"

namespace anygpu {

/// A node on its way into a new graph. Its operands already name values of that graph.
struct Draft : Node {
  std::vector<Type> types;
};

/// Appends what should stand for the draft and returns its values, or returns nothing to keep it.
using Rule = std::function<std::optional<Values>(Graph&, Draft&)>;

/// Rebuilds the graph, loops and branches included, offering each node to the rule. Dead nodes are
/// dropped and repeated ones merged. Nodes move with their memory: copies would scatter a large
/// graph over the heap, and make the time grow faster than its size.
Graph rewrite(Graph graph, const Rule& rule);

/// Puts other values of the graph, later ones too, in place of the results of some nodes that have
/// one each. Nodes keep their order unless they are needed sooner. Nothing if that makes a cycle.
std::optional<Graph> replace_values(const Graph& graph, const std::map<Value, Value>& replacements);

}  // namespace anygpu
