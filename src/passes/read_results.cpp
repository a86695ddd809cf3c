#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {
namespace {

/// Writing fewer takes less time than the launch that a reader may need of its own.
constexpr int64_t kFewestElements = 65536;

}  // namespace

Graph read_results(Graph graph) {
  std::map<Value, Value> result_of;
  for (const Value result : graph.results) {
    const Node& node = graph.producer(result);
    if (is_reshape(graph, node) && graph.elements(result).hint() >= kFewestElements &&
        !graph.producer(node.operands[0]).is<Parameter, Constant, Splat, Iota>() &&
        !contains(graph.results, node.operands[0]))
      result_of.emplace(node.operands[0], result);
  }
  std::map<Value, Value> replacements;
  for (const int64_t number : sequence(std::ssize(graph.nodes()))) {
    const Node& node = graph.nodes()[number];
    if (!node.is<View>() || !result_of.contains(node.operands[0]) || is_reshape(graph, node))
      continue;
    Node copy = node;
    const Shape shape = graph.shape(copy.operands[0]);
    const Type type = graph.type(copy.results[0]);
    graph.origin = copy.origin;
    copy.operands[0] = reshape(graph, result_of.at(copy.operands[0]), shape);
    replacements[copy.results[0]] = graph.add(copy.op, copy.operands, type);
  }
  if (replacements.empty()) return graph;
  std::optional<Graph> changed = replace_values(graph, replacements);
  return changed ? std::move(*changed) : rewrite(std::move(graph), nullptr);
}

}  // namespace anygpu
