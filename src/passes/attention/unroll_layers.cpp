#include "base/interrupt.hpp"
#include "ops/build.hpp"
#include "ops/movement.hpp"
#include "passes/attention/scores.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {
namespace {

/// Of all trips together. A model of a hundred layers has about so many.
constexpr int64_t kMostNodes = 50'000;

/// The types of the states in which a body keeps the scores of a softmax.
std::vector<Type> stacks_of_scores(const Graph& body) {
  std::vector<Type> types;
  for (const ScoreFamily& family : score_families(body)) {
    if (std::ranges::none_of(family.users, [&](Value v) { return body.producer(v).is<Reduce>(); }))
      continue;
    for (const Value result : body.results) {
      const Node& node = body.producer(result);
      if (node.is<Scatter>() && contains(family.values, node.operands[1]))
        add_once(types, body.type(result));
    }
  }
  return types;
}

/// Puts the indices into the map, if all are known. They follow the node's first two operands.
void fix_indices(const Graph& graph, IndexMap& map, const Shape& points, Values& operands) {
  Coordinates variables = axes_of(points);
  for (size_t i = 0; i < map.dynamic.size(); ++i) {
    const std::optional<Scalar> index = graph.splat_value(operands[2 + i]);
    if (!index) return;
    variables.emplace_back(
        std::clamp<Size>(index->integer(), map.dynamic[i].low, map.dynamic[i].high));
  }
  map = {mapped(map.coordinates, [&](const Index& at) { return at.substitute(variables); }),
         map.guard.substitute(variables)};
  operands.resize(2);
}

/// The number of the row that the node overwrites, if that is all that it does.
std::optional<Index> overwritten_row(const Graph& graph, const Node& node) {
  const auto* op = node.as<Scatter>();
  if (op == nullptr || !op->map.guard.always() || op->map.coordinates.empty() ||
      !op->map.coordinates[0].is_constant() ||
      node.regions[0].results[0] != node.regions[0].parameters()[1])
    return std::nullopt;
  const Shape row = concat({1}, sublist(graph.shape(node.results[0]), 1));
  const bool is_whole = graph.shape(node.operands[1]) == row &&
                        sublist(op->map.coordinates, 1) == sublist(axes_of(row), 1);
  return is_whole ? std::optional(op->map.coordinates[0]) : std::nullopt;
}

/// A view of one row of a stack reads what was written there.
void read_past_stack(const Graph& graph, IndexMap& map, Value& source) {
  if (map.coordinates.empty() || !map.coordinates[0].is_constant()) return;
  while (const std::optional<Index> row = overwritten_row(graph, graph.producer(source))) {
    const bool is_found = *row == map.coordinates[0];
    source = graph.producer(source).operands[is_found ? 1 : 0];
    if (!is_found) continue;
    map.coordinates[0] = 0;
    return;
  }
}

/// Adds a node of the body. What follows from the counter alone is worked out.
Values add_known(Graph& graph, Node node, const std::vector<Type>& types) {
  const auto known = mapped(node.operands, [&](Value v) { return graph.splat_value(v); });
  if (const auto* op = node.as<Elementwise>(); op != nullptr && !contains(known, std::nullopt)) {
    const auto scalars = mapped(known, [](const auto& scalar) { return *scalar; });
    return {splat(graph, evaluate(op->fn, types[0].dtype, scalars), types[0].shape)};
  }
  if (auto* op = std::get_if<View>(&node.op)) {
    if (known[0] && op->map.guard.always()) return {splat(graph, *known[0], types[0].shape)};
    fix_indices(graph, op->map, types[0].shape, node.operands);
    read_past_stack(graph, op->map, node.operands[0]);
  } else if (auto* op = std::get_if<Scatter>(&node.op)) {
    fix_indices(graph, op->map, graph.shape(node.operands[1]), node.operands);
  }
  return graph.add(node.op, node.operands, types, std::move(node.regions));
}

Values add_trip(Graph& graph, const Graph& body, const Values& state) {
  Values renamed;
  for (Node node : body.nodes()) {
    graph.origin = node.origin;
    node.operands = pick(renamed, node.operands);
    const auto* parameter = node.as<Parameter>();
    const Values made = parameter != nullptr ? Values{state[parameter->number]}
                                             : add_known(graph, node, body.types(node.results));
    renamed.insert(renamed.end(), made.begin(), made.end());
  }
  return pick(renamed, body.results);
}

}  // namespace

Graph unroll_layers(Graph graph, const DeviceProfile& device) {
  if (device.is_cpu || std::ranges::none_of(graph.nodes(), &Node::is_control)) return graph;
  std::vector<Type> stacks;
  graph = rewrite(std::move(graph), [&](Graph& out, const Draft& draft) -> std::optional<Values> {
    const auto* op = draft.as<Loop>();
    if (op == nullptr || !op->trips || !op->trips->is_plain()) return std::nullopt;
    const Graph& body = draft.regions[1];
    const std::vector<Type> own = stacks_of_scores(body);
    const bool reads_scores = std::ranges::any_of(draft.operands, [&](Value operand) {
      return out.producer(operand).is<Scatter>() && contains(stacks, out.type(operand));
    });
    // The backward loop is the longer one, by two or three times.
    const int64_t most = reads_scores ? kMostNodes : kMostNodes / 4;
    if ((own.empty() && !reads_scores) || *op->trips > most / std::ssize(body.nodes()))
      return std::nullopt;
    stacks = concat(stacks, own);
    Values state = draft.operands;
    for (int64_t trip = 0; trip < *op->trips; ++trip) {
      stop_if_interrupted();
      state = add_trip(out, body, state);
    }
    return state;
  });
  return stacks.empty() ? std::move(graph) : simplify(std::move(graph), false);
}

}  // namespace anygpu
