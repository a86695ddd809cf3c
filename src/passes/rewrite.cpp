#include "passes/rewrite.hpp"

#include <unordered_map>

#include "base/hash.hpp"

namespace anygpu {
namespace {

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes().size(), false);
  for (const Value value : concat(graph.results, graph.parameters())) {
    live[graph.producer_number(value)] = true;
  }
  for (size_t number = live.size(); number-- > 0;) {
    if (!live[number] && !graph.nodes()[number].has_effect()) continue;
    live[number] = true;
    for (const Value value : graph.nodes()[number].operands) {
      live[graph.producer_number(value)] = true;
    }
  }
  return live;
}

uint64_t hash_of(const Draft& draft) {
  uint64_t hash = draft.op.index();
  for (const Value operand : draft.operands) hash = mix(hash, operand);
  for (const Type& type : draft.types) hash = mix(hash, type.elements());
  if (const auto* splat = draft.as<Splat>()) hash = mix(hash, splat->value.bits);
  if (const auto* constant = draft.as<Constant>()) {
    hash = mix(hash, std::hash<std::string>()(constant->tensor->bytes.substr(0, 256)));
  }
  if (const auto* view = draft.as<View>()) {
    for (const Index& coordinate : view->map.coordinates) hash = mix(hash, coordinate.constant());
  }
  return hash;
}

/// Adds nodes to a graph unless it has them already.
class Deduplicator {
 public:
  Values add(Graph& graph, Draft draft) {
    std::vector<size_t>& alike = seen_[hash_of(draft)];
    for (const size_t number : alike) {
      const Node& node = graph.nodes()[number];
      if (node.op == draft.op && !node.has_effect() && node.operands == draft.operands &&
          graph.types(node.results) == draft.types &&
          std::ranges::equal(node.regions, draft.regions, same_structure)) {
        return node.results;
      }
    }
    alike.push_back(graph.nodes().size());
    return graph.add(std::move(draft.op), std::move(draft.operands), draft.types,
                     std::move(draft.regions));
  }

 private:
  std::unordered_map<uint64_t, std::vector<size_t>> seen_;
};

Graph rebuild(const Graph& graph, const Rule& rule) {
  const std::vector<bool> live = live_nodes(graph);
  Graph rebuilt;
  Deduplicator nodes;
  Values renamed(graph.value_count(), -1);
  for (size_t number = 0; number < live.size(); ++number) {
    if (!live[number]) continue;
    const Node& node = graph.nodes()[number];
    rebuilt.origin = node.origin;
    Draft draft{node, graph.types(node.results)};
    draft.operands = pick(renamed, node.operands);
    if (node.is<Loop, Branch>()) {
      for (Graph& region : draft.regions) region = rebuild(region, rule);
    }
    std::optional<Values> results;
    if (node.is<Parameter>()) {
      results = {rebuilt.add_parameter(draft.types[0])};
    } else if (rule) {
      results = rule(rebuilt, draft);
    }
    if (!results) results = nodes.add(rebuilt, std::move(draft));
    for (size_t i = 0; i < node.results.size(); ++i) renamed[node.results[i]] = results->at(i);
  }
  rebuilt.results = pick(renamed, graph.results);
  return rebuilt;
}

}  // namespace

Graph rewrite(const Graph& graph, const Rule& rule) {
  return rebuild(rebuild(graph, rule), nullptr);
}

}  // namespace anygpu
