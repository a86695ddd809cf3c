#include <cmath>

#include "ops/expression.hpp"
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

/// The terms that vary are multiplied by `scale` before they are summed.
Value factored_sum(Graph& graph, Value terms, const Ints& dims, double scale, int depth) {
  const Node node = graph.producer(terms);
  const auto rest = [&](size_t operand) {
    return factored_sum(graph, node.operands[operand], dims, scale, depth - 1);
  };
  if (depth > 0 && node.is(Fn::Neg)) return apply(graph, Fn::Neg, {rest(0)});
  for (size_t side = 0; depth > 0 && node.is(Fn::Mul) && side < 2; ++side) {
    if (const auto factor = common_factor(graph, node.operands[side], dims)) {
      return apply(graph, Fn::Mul, {*factor, rest(1 - side)});
    }
  }
  return sum(graph, scale == 1 ? terms : (Expr(graph, terms) * scale).value(), dims);
}

bool is_product(const Graph& graph, Value value) {
  const Node& node = graph.producer(value);
  return node.is(Fn::Neg) ? is_product(graph, node.operands[0]) : node.is(Fn::Mul);
}

}  // namespace

Graph factor_sums(Graph graph) {
  return rewrite(std::move(graph), [](Graph& out, const Draft& draft) -> std::optional<Values> {
    if (!is_float_sum(out, draft)) return std::nullopt;
    const Value terms = draft.operands[0];
    const Ints& dims = draft.as<Reduce>()->dims;
    // Only a negated sum, as gradients have them: elsewhere no earlier pass would take it along.
    if (!out.producer(terms).is(Fn::Neg)) return std::nullopt;
    const Expr total(out, factored_sum(out, terms, dims, 1, 4));
    if (!is_product(out, total.value())) return Values{total.value()};
    // The factors may be what kept the sum in range. A mean of the terms always is, and takes over.
    const Size length = product(pick(out.shape(terms), dims));
    const auto count =
        static_cast<double>(length.is_plain() ? 2 * power_below(length) : int64_t{1} << 32);
    const Expr mean(out, factored_sum(out, terms, dims, 1 / count, 4));
    return Values{where(magnitude(total) < INFINITY, total, mean * count).value()};
  });
}

}  // namespace anygpu
