#include "ops/build.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {
namespace {

bool is_float_sum(const Graph& graph, const Draft& draft) {
  if (!draft.is<Reduce>() || draft.types.size() != 1 || draft.types[0].dtype != DType::F32)
    return false;
  const auto start = graph.splat_value(draft.operands[1]);
  return start && start->real() == 0 && only_applies(draft.regions[0], Fn::Add);
}

/// The factor without the summed dimensions, if it is the same all along them.
std::optional<Value> common_factor(Graph& graph, Value factor, const Ints& dims) {
  const Shape shape = graph.shape(factor);
  const Ints kept = other_dims(std::ssize(shape), dims);
  if (const auto scalar = graph.splat_value(factor))
    return splat(graph, *scalar, pick(shape, kept));
  const Node node = graph.producer(factor);
  const auto* op = node.as<View>();
  if (op == nullptr || !op->map.guard.always() || !op->map.dynamic.empty()) return std::nullopt;
  const Coordinates axes = axes_of(pick(shape, kept));
  Coordinates renamed(shape.size());
  for (size_t i = 0; i < kept.size(); ++i) renamed[kept[i]] = axes[i];
  IndexMap map;
  for (const Index& at : op->map.coordinates) {
    if (std::ranges::any_of(dims, [&](int64_t dim) { return at.mentions(static_cast<int>(dim)); }))
      return std::nullopt;
    map.coordinates.push_back(at.substitute(renamed));
  }
  return view(graph, node.operands[0], pick(shape, kept), map);
}

Value factored_sum(Graph& graph, Value terms, const Ints& dims, int depth) {
  const Node node = graph.producer(terms);
  const auto rest = [&](size_t operand) {
    return factored_sum(graph, node.operands[operand], dims, depth - 1);
  };
  if (depth > 0 && node.is(Fn::Neg)) return apply(graph, Fn::Neg, {rest(0)});
  for (size_t side = 0; depth > 0 && node.is(Fn::Mul) && side < 2; ++side) {
    if (const auto factor = common_factor(graph, node.operands[side], dims)) {
      return apply(graph, Fn::Mul, {*factor, rest(1 - side)});
    }
  }
  return sum(graph, terms, dims);
}

}  // namespace

Graph factor_sums(Graph graph) {
  return rewrite(std::move(graph), [](Graph& out, const Draft& draft) -> std::optional<Values> {
    if (!is_float_sum(out, draft)) return std::nullopt;
    // Only a negated sum: it comes from a gradient, and no program counts on its factors to keep
    // the terms in range, as one that scales before it sums does.
    if (!out.producer(draft.operands[0]).is(Fn::Neg)) return std::nullopt;
    return Values{factored_sum(out, draft.operands[0], draft.as<Reduce>()->dims, 4)};
  });
}

}  // namespace anygpu
