#include "base/lists.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {
namespace {

/// A smaller operand is not worth another copy of the body.
constexpr int64_t kFewestSpread = 4096;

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

/// The region with a node in place of a parameter, which now stands for the node's first operand.
Graph starting_with(const Graph& region, int number, const Graph& outer, const Node& spread) {
  Graph changed;
  Values renamed;
  for (const Node& node : region.nodes()) {
    changed.origin = node.origin;
    const std::vector<Type> types = region.types(node.results);
    const auto* op = node.as<Parameter>();
    if (op == nullptr) {
      const Values made = changed.add(node.op, pick(renamed, node.operands), types, node.regions);
      renamed.insert(renamed.end(), made.begin(), made.end());
    } else if (op->number != number) {
      renamed.push_back(changed.add_parameter(types[0]));
    } else if (const auto* view_op = spread.as<View>()) {
      const Value source = changed.add_parameter(outer.type(spread.operands[0]));
      renamed.push_back(view(changed, source, types[0].shape, view_op->map));
    } else {
      changed.add_parameter(types[0]);
      renamed.push_back(changed.add(spread.op, {}, types[0]));
    }
  }
  changed.results = pick(renamed, region.results);
  return changed;
}

/// A loop's operands are stored. So a broadcast that no trip changes, such as a mask for all heads,
/// moves into the loop, where it costs no memory.
void take_in_broadcasts(const Graph& graph, Draft& loop) {
  for (int i = 0; i < std::ssize(loop.operands); ++i) {
    const Node& node = graph.producer(loop.operands[i]);
    const auto* op = node.as<View>();
    const int64_t held = op == nullptr ? 1 : graph.elements(node.operands[0]).hint();
    const bool only_spreads =
        op == nullptr ? node.is<Splat>() : op->map.guard.always() && op->map.dynamic.empty();
    if (!only_spreads || !is_invariant(loop.regions[1], i) ||
        loop.types[i].elements().hint() < std::max(2 * held, kFewestSpread))
      continue;
    for (Graph& region : loop.regions) region = starting_with(region, i, graph, node);
    loop.regions[1].results[i] = loop.regions[1].parameters()[i];
    if (op == nullptr) continue;
    loop.operands[i] = node.operands[0];
    loop.types[i] = graph.type(node.operands[0]);
  }
}

}  // namespace

Graph analyze_loops(Graph graph) {
  return rewrite(std::move(graph), [](Graph& out, Draft& draft) -> std::optional<Values> {
    if (!draft.is<Loop>()) return std::nullopt;
    Values results = draft.operands;
    take_in_broadcasts(out, draft);
    const Loop loop{count_trips(out, draft)};
    const Ints kept = states_in_use(draft);
    if (kept.size() < draft.operands.size()) {
      for (Graph& region : draft.regions) region = narrowed(region, kept);
      draft.regions[1].results = pick(draft.regions[1].results, kept);
    }
    const Values after =
        out.add(loop, pick(draft.operands, kept), pick(draft.types, kept), draft.regions);
    for (size_t i = 0; i < kept.size(); ++i) {
      if (!is_invariant(draft.regions[1], i)) results[kept[i]] = after[i];
    }
    return results;
  });
}

}  // namespace anygpu
