#include "passes/passes.hpp"

namespace anygpu {
namespace {

bool has_encodings(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return std::ranges::any_of(node.results, [&](Value v) { return is_encoded(graph.dtype(v)); }) ||
           std::ranges::any_of(node.regions, has_encodings);
  });
}

}  // namespace

Graph erase_encodings(Graph graph) {
  if (!has_encodings(graph)) return graph;
  // Values keep their numbers.
  Graph erased;
  for (Node node : graph.nodes()) {
    const std::vector<Type> types = mapped(graph.types(node.results), stored_as);
    if (auto* op = std::get_if<Splat>(&node.op)) op->value.dtype = types[0].dtype;
    if (auto* op = std::get_if<Constant>(&node.op); op != nullptr && op->tensor->type != types[0]) {
      op->tensor = std::make_shared<Tensor>(Tensor{types[0], op->tensor->bytes});
    }
    erased.origin = node.origin;
    if (node.is<Parameter>()) {
      erased.add_parameter(types[0]);
    } else {
      erased.add(node.op, node.operands, types, mapped(node.regions, erase_encodings));
    }
  }
  erased.results = graph.results;
  return erased;
}

}  // namespace anygpu
