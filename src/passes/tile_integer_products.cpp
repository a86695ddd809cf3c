#include "ir/contraction.hpp"
#include "ops/build.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "passes/split_sums.hpp"

namespace anygpu {
namespace {

/// Up to this, float32 holds every whole number.
constexpr double kLargestExact = 0x1p24;
constexpr int64_t kShortestPart = 128;
constexpr int kMostNodesBack = 12;

struct Bounds {
  double low;
  double high;

  double magnitude() const { return std::max({-low, high, 1.0}); }
  Bounds with(Bounds other) const { return {std::min(low, other.low), std::max(high, other.high)}; }
};

/// Nothing if the integers may be large.
std::optional<Bounds> bounds_of(const Graph& graph, Value value, int nodes_back = 0) {
  const Node& node = graph.producer(value);
  const DType dtype = graph.dtype(value);
  if (const auto* op = node.as<Splat>()) return Bounds{op->value.real(), op->value.real()};
  if (const auto* op = node.as<Constant>()) {
    Bounds all{0, 0};
    for (int64_t i = 0; i < op->tensor->type.elements(); ++i)
      all = all.with({op->tensor->at(i).real(), op->tensor->at(i).real()});
    return all;
  }
  if (dtype == DType::S8) return Bounds{-128, 127};
  if (dtype == DType::U8 || dtype == DType::Pred) return Bounds{0, 255};
  if (dtype != DType::S32 || nodes_back == kMostNodesBack) return std::nullopt;
  const auto of = [&](size_t i) { return bounds_of(graph, node.operands[i], nodes_back + 1); };
  if (node.is<Materialize>() || node.is(Fn::Convert)) return of(0);
  if (!node.is<View>() && !node.is(Fn::Sub)) return std::nullopt;
  const std::optional<Bounds> a = of(0);
  const std::optional<Bounds> b = a ? of(1) : std::nullopt;
  if (!b) return std::nullopt;
  return node.is<View>() ? a->with(*b) : Bounds{a->low - b->high, a->high - b->low};
}

/// Before the views, which may stand for far more elements.
Value as_floats(Graph& graph, Value value) {
  const Node node = graph.producer(value);
  if (!node.is<View, Materialize>()) return convert(graph, value, DType::F32);
  Values operands = node.operands;
  for (Value& operand : std::span(operands).first(node.is<View>() ? 2 : 1))
    operand = as_floats(graph, operand);
  return graph.add(node.op, operands, Type{DType::F32, graph.shape(value)});
}

}  // namespace

Graph float_integer_products(Graph graph) {
  return rewrite(std::move(graph), [&](Graph& out, const Draft& draft) -> std::optional<Values> {
    if (!draft.is<Contraction>() || draft.types[0].dtype != DType::S32) return std::nullopt;
    Contraction op = std::get<Contraction>(draft.op);
    op.precision = Precision::Full;
    const MatrixForm form = matrix_form(out, op, draft.operands);
    const Size terms = form.k.size();
    const std::optional<Bounds> a = bounds_of(out, draft.operands[0]);
    const std::optional<Bounds> b = bounds_of(out, draft.operands[1]);
    if (!a || !b || form.is_thin()) return std::nullopt;
    const int64_t length =
        static_cast<int64_t>(kLargestExact / a->magnitude() / b->magnitude()) / 32 * 32;
    if (length < kShortestPart) return std::nullopt;
    const Values operands = mapped(draft.operands, [&](Value one) { return as_floats(out, one); });
    if (terms <= length)
      return Values{
          convert(out, contract(out, operands[0], operands[1], op, DType::F32), DType::S32)};
    const int64_t even = round_up(ceil_div(terms.hint(), ceil_div(terms.hint(), length)), 32);
    // Symbolic parts grow with the terms, so this becomes a condition of the plan.
    if (terms > length * ceil_div(terms.hint(), even)) return std::nullopt;
    return Values{sum(
        out,
        convert(out, contract_in_parts(out, op, operands, draft.types[0].shape, even), DType::S32),
        {0})};
  });
}

}  // namespace anygpu
