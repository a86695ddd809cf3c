#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {
namespace {

bool is_invariant(const Graph& body, size_t number) {
  return body.results[number] == body.parameters()[number];
}

/// Recognises `for (i = start; i < limit; i += 1)`.
std::optional<int64_t> count_trips(const Graph& graph, const Draft& loop) {
  const Graph& condition = loop.regions[0];
  const Graph& body = loop.regions[1];
  const auto fixed = [&](const Graph& region, Value value) {
    const auto* parameter = region.producer(value).as<Parameter>();
    return parameter != nullptr && is_invariant(body, parameter->number)
               ? graph.splat_value(loop.operands[parameter->number])
               : region.splat_value(value);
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
  const auto start = graph.splat_value(loop.operands[counter->number]);
  const auto limit = fixed(condition, test.operands[1]);
  const auto stride = fixed(body, step.operands[1]);
  if (!start || !limit || !stride || stride->integer() != 1) return std::nullopt;
  if (limit->real() - start->real() > 0x1p53) return std::nullopt;
  return start->integer() < limit->integer() ? limit->integer() - start->integer() : 0;
}

}  // namespace

Graph analyze_loops(Graph graph) {
  return rewrite(std::move(graph), [](Graph& out, const Draft& draft) -> std::optional<Values> {
    if (!draft.is<Loop>()) return std::nullopt;
    Values results =
        out.add(Loop{count_trips(out, draft)}, draft.operands, draft.types, draft.regions);
    for (size_t i = 0; i < results.size(); ++i) {
      if (is_invariant(draft.regions[1], i)) results[i] = draft.operands[i];
    }
    return results;
  });
}

}  // namespace anygpu
