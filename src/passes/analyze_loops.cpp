#include "base/lists.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {
namespace {

bool is_invariant(const Graph& body, size_t number) {
  return body.results[number] == body.parameters()[number];
}

/// A scalar's value, if it is a whole number or a symbolic size.
std::optional<Size> number_in(const Graph& graph, Value value) {
  if (const std::optional<Scalar> scalar = graph.splat_value(value)) return scalar->integer();
  const Node& node = graph.producer(value);
  const auto* op = node.as<Iota>();
  if (op != nullptr && op->value.is_constant()) return op->value.constant();
  return std::nullopt;
}

/// Recognises `for (i = start; i < limit; i += 1)`.
std::optional<Size> count_trips(const Graph& graph, const Draft& loop) {
  const Graph& condition = loop.regions[0];
  const Graph& body = loop.regions[1];
  const auto fixed = [&](const Graph& region, Value value) {
    const auto* parameter = region.producer(value).as<Parameter>();
    return parameter != nullptr && is_invariant(body, parameter->number)
               ? number_in(graph, loop.operands[parameter->number])
               : number_in(region, value);
  };
  if (std::ranges::any_of(condition.nodes(), &Node::has_effect)) return std::nullopt;
  const Node& test = condition.producer(condition.results[0]);
  if (!test.is(Fn::Lt) || !is_signed(condition.dtype(test.operands[0]))) return std::nullopt;
  const auto* counter = condition.producer(test.operands[0]).as<Parameter>();
  if (counter == nullptr) return std::nullopt;
  const Node& step = body.producer(body.results[counter->number]);
  if (!step.is(Fn::Add) || step.operands[0] != body.parameters()[counter->number]) {
    return std::nullopt;
  }
  const auto start = number_in(graph, loop.operands[counter->number]);
  const auto limit = fixed(condition, test.operands[1]);
  const auto stride = fixed(body, step.operands[1]);
  if (!start || !limit || !stride || *stride != 1) return std::nullopt;
  if (static_cast<double>(limit->hint()) - static_cast<double>(start->hint()) > 0x1p53)
    return std::nullopt;
  return *start < *limit ? *limit - *start : Size(0);
}

/// The states that change or are read. One always stays, since a node needs a result.
Ints states_in_use(const Draft& loop) {
  std::vector<bool> is_used(loop.operands.size(), false);
  for (const Graph& region : loop.regions) {
    const auto use = [&](Value value) {
      if (const auto* op = region.producer(value).as<Parameter>()) is_used[op->number] = true;
    };
    for (const Node& node : region.nodes()) std::ranges::for_each(node.operands, use);
    for (size_t i = 0; i < region.results.size(); ++i) {
      if (&region == &loop.regions[1] && is_invariant(region, i)) continue;
      use(region.results[i]);
    }
  }
  const Ints used = filtered(sequence(std::ssize(is_used)), [&](int64_t i) {
    return is_used[i] || !is_invariant(loop.regions[1], i);
  });
  return used.empty() ? Ints{0} : used;
}

/// The region with only those parameters. Zeros stand for the others, which nothing reads.
Graph narrowed(const Graph& region, const Ints& kept) {
  Graph narrow;
  for (const Node& node : region.nodes()) {
    narrow.origin = node.origin;
    const auto* op = node.as<Parameter>();
    const std::vector<Type> types = region.types(node.results);
    if (op == nullptr) {
      narrow.add(node.op, node.operands, types, node.regions);
    } else if (contains(kept, int64_t{op->number})) {
      narrow.add_parameter(types[0]);
    } else {
      narrow.add(Splat{{types[0].dtype, 0}}, {}, types[0]);
    }
  }
  narrow.results = region.results;
  return narrow;
}

}  // namespace

Graph analyze_loops(Graph graph) {
  return rewrite(std::move(graph), [](Graph& out, Draft& draft) -> std::optional<Values> {
    if (!draft.is<Loop>()) return std::nullopt;
    const Loop loop{count_trips(out, draft)};
    const Ints kept = states_in_use(draft);
    if (kept.size() < draft.operands.size()) {
      for (Graph& region : draft.regions) region = narrowed(region, kept);
      draft.regions[1].results = pick(draft.regions[1].results, kept);
    }
    const Values after =
        out.add(loop, pick(draft.operands, kept), pick(draft.types, kept), draft.regions);
    Values results = draft.operands;
    for (size_t i = 0; i < kept.size(); ++i) {
      if (!is_invariant(draft.regions[1], i)) results[kept[i]] = after[i];
    }
    return results;
  });
}

}  // namespace anygpu
