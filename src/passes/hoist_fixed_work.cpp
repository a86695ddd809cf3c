#include "ir/form.hpp"
#include "ir/subgraph.hpp"
#include "passes/passes.hpp"
#include "schedule/unpacking.hpp"

namespace anygpu {
namespace {

/// A result that is so much larger than the weights it comes from is computed in each run.
constexpr int64_t kMostGrowth = 10;

/// Readers do these on the way, at no cost.
bool is_free(const Graph& graph, const Node& node) {
  return node.is<View>() ||
         (node.is(Fn::Convert) && graph.bytes(node.results[0]) >= graph.bytes(node.operands[0]));
}

/// For each value, the bytes of the largest fixed parameter behind it; -1 if it changes, or is made
/// of packed weights, which stay as they are.
Ints weights_behind(const Graph& graph, int fixed) {
  Ints bytes(graph.value_count(), -1);
  for (const Node& node : graph.nodes()) {
    int64_t most = 0;
    if (const auto* parameter = node.as<Parameter>())
      most = parameter->number < fixed && !may_be_packed(graph, node.results[0])
                 ? graph.bytes(node.results[0]).hint()
                 : -1;
    for (const Value operand : node.operands)
      most = std::min(most, bytes[operand]) < 0 ? -1 : std::max(most, bytes[operand]);
    for (const Value result : node.results) {
      if (!is_plain(graph.shape(result)) || !is_plain(node.op)) continue;
      const bool grows =
          most > 0 && !is_free(graph, node) && graph.bytes(result) / kMostGrowth > most;
      bytes[result] = grows || node.is_control() ? -1 : most;
    }
  }
  return bytes;
}

}  // namespace

Graph hoist_fixed_work(const Graph& graph, int fixed, Graph& preparation) {
  if (std::ranges::any_of(graph.nodes(), &Node::has_effect)) return graph;
  const Ints behind = weights_behind(graph, fixed);
  const auto is_kept = [&](Value value) {
    const Node& node = graph.producer(value);
    return behind[value] > 0 && !node.is<Parameter>() && !is_free(graph, node);
  };
  const Values kept = filtered(ancestors(graph, graph.results, is_kept), is_kept);
  preparation = subgraph(graph, sublist(graph.parameters(), 0, fixed), kept);
  return subgraph(graph, concat(graph.parameters(), kept), graph.results);
}

}  // namespace anygpu
