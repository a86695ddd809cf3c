#include "passes/rewrite.hpp"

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
  for (const Type& type : draft.types) hash = mix(hash, type.elements().hint());
  if (const auto* splat = draft.as<Splat>()) hash = mix(hash, splat->value.bits);
  if (const auto* op = draft.as<Elementwise>()) hash = mix(hash, static_cast<uint64_t>(op->fn));
  if (const auto* constant = draft.as<Constant>()) {
    hash = mix(hash, std::hash<std::string>()(constant->tensor->bytes.substr(0, 256)));
  }
  if (const auto* view = draft.as<View>()) {
    for (const Index& coordinate : view->map.coordinates)
      hash = mix(hash, coordinate.constant().hint());
  }
  return hash;
}

/// Adds nodes to a graph unless it has them already.
class Deduplicator {
 public:
  explicit Deduplicator(size_t most) : table_(power_above(2 * static_cast<int64_t>(most) + 1)) {}

  const Values& add(Graph& graph, Draft& draft) {
    const uint64_t hash = hash_of(draft);
    size_t at = mix(hash, 0) % table_.size();
    for (; table_[at].number >= 0; at = (at + 1) % table_.size()) {
      const Node& node = graph.nodes()[table_[at].number];
      if (table_[at].hash == hash && node.op == draft.op && !node.has_effect() &&
          node.operands == draft.operands && graph.types(node.results) == draft.types &&
          std::ranges::equal(node.regions, draft.regions, same_structure)) {
        return node.results;
      }
    }
    table_[at] = {hash, static_cast<int>(graph.nodes().size())};
    return graph.adopt(std::move(static_cast<Node&>(draft)), draft.types);
  }

 private:
  struct Entry {
    uint64_t hash = 0;
    int number = -1;
  };
  std::vector<Entry> table_;
};

Graph rebuild(Graph graph, const Rule& rule) {
  const std::vector<bool> live = live_nodes(graph);
  Graph rebuilt;
  rebuilt.reserve(graph.value_count());
  Deduplicator seen(live.size());
  Values renamed(graph.value_count(), -1);
  const Values old_results = graph.results;
  auto [nodes, types] = std::move(graph).take_apart();
  Draft draft;
  for (size_t number = 0; number < live.size(); ++number) {
    if (!live[number]) continue;
    static_cast<Node&>(draft) = std::move(nodes[number]);
    const Values made = draft.results;
    rebuilt.origin = draft.origin;
    draft.types.clear();
    for (const Value value : made) draft.types.push_back(std::move(types[value]));
    for (Value& operand : draft.operands) operand = renamed[operand];
    if (draft.is<Loop, Branch>()) {
      for (Graph& region : draft.regions) region = rebuild(std::move(region), rule);
    }
    std::optional<Values> replacement;
    if (draft.is<Parameter>()) {
      replacement = {rebuilt.add_parameter(draft.types[0])};
    } else if (rule) {
      replacement = rule(rebuilt, draft);
    }
    const Values& results = replacement ? *replacement : seen.add(rebuilt, draft);
    for (size_t i = 0; i < made.size(); ++i) renamed[made[i]] = results.at(i);
  }
  rebuilt.results = pick(renamed, old_results);
  return rebuilt;
}

}  // namespace

Graph rewrite(Graph graph, const Rule& rule) {
  bool changed = false;
  const Rule watched = [&](Graph& out, Draft& draft) {
    const size_t before = out.nodes().size();
    std::optional<Values> replacement = rule ? rule(out, draft) : std::nullopt;
    changed |= replacement || out.nodes().size() > before;
    return replacement;
  };
  graph = rebuild(std::move(graph), watched);
  return changed ? rebuild(std::move(graph), nullptr) : std::move(graph);
}

std::optional<Graph> replace_values(const Graph& graph,
                                    const std::map<Value, Value>& replacements) {
  std::vector<Values> needs;
  Values last_effect;
  for (const Node& node : graph.nodes()) {
    const auto found =
        node.results.empty() ? replacements.end() : replacements.find(node.results[0]);
    needs.push_back(found != replacements.end() ? Values{found->second} : node.operands);
    if (node.has_effect() && node.results.empty()) return std::nullopt;
    if (node.has_effect())
      needs.back() = concat(needs.back(), std::exchange(last_effect, node.results));
  }
  Graph rebuilt;
  Values renamed(graph.value_count(), -1);
  for (const Value value : graph.parameters())
    renamed[value] = rebuilt.add_parameter(graph.type(value));
  std::vector<bool> is_open(needs.size(), false);
  for (Value next = 0; next < graph.value_count(); ++next) {
    for (Values path{next}; renamed[next] < 0;) {
      const int number = graph.producer_number(path.back());
      const auto missing =
          std::ranges::find_if(needs[number], [&](Value v) { return renamed[v] < 0; });
      is_open[number] = missing != needs[number].end();
      if (is_open[number]) {
        if (is_open[graph.producer_number(*missing)]) return std::nullopt;
        path.push_back(*missing);
        continue;
      }
      const Node& node = graph.nodes()[number];
      rebuilt.origin = node.origin;
      const Values made = replacements.contains(path.back())
                              ? pick(renamed, needs[number])
                              : rebuilt.add(node.op, pick(renamed, node.operands),
                                            graph.types(node.results), node.regions);
      for (size_t i = 0; i < made.size(); ++i) renamed[node.results[i]] = made[i];
      path.pop_back();
    }
  }
  rebuilt.results = pick(renamed, graph.results);
  return rewrite(std::move(rebuilt), nullptr);
}

}  // namespace anygpu
