#include "passes/attention/score_factors.hpp"

#include "ir/subgraph.hpp"

namespace anygpu {
namespace {

using enum Factor::Role;

/// Repeated squaring would double them each time.
constexpr size_t kMostFactors = 64;

bool is_zero(const Graph& graph, Value value) {
  const auto scalar = graph.splat_value(value);
  return scalar && scalar->real() == 0;
}

bool is_rounding(const Graph& graph, const Node& node) {
  return node.is(Fn::Convert) && arithmetic_type(graph.dtype(node.operands[0])) == DType::F32;
}

}  // namespace

Factored factors_of(const ScoreFormula& formula, Value scalar, int side) {
  const Graph& graph = formula.scalars;
  Factored found;
  const auto add = [&](Factor::Role role, Value value) {
    (role != Negated && formula.varies_along(value, side) ? found.varying : found.steady)
        .push_back({role, value});
  };
  for (Values open{scalar}; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    const Node& node = graph.producer(value);
    const Values& in = node.operands;
    const bool splits = formula.varies_along(value, side) &&
                        found.steady.size() + found.varying.size() < kMostFactors;
    if (splits && (node.is(Fn::Mul) || is_rounding(graph, node))) {
      open = concat(open, in);
    } else if (splits && (node.is(Fn::Div) || node.is(Fn::Neg))) {
      add(node.is(Fn::Div) ? Over : Negated, in.back());
      open.push_back(in[0]);
    } else if (splits && node.is(Fn::Select) && (is_zero(graph, in[1]) || is_zero(graph, in[2]))) {
      add(is_zero(graph, in[2]) ? OnlyIf : Unless, in[0]);
      open.push_back(in[is_zero(graph, in[2]) ? 1 : 2]);
    } else {
      add(Times, value);
    }
  }
  return found;
}

Expr scaled(Expr x, const Factors& factors, const std::function<Expr(Value)>& get) {
  for (const auto& [role, value] : factors) {
    if (role == Times) x = x * get(value).to(DType::F32);
    if (role == Over) x = x / get(value).to(DType::F32);
    if (role == Negated) x = -x;
  }
  // Last, since what they drop may be no number.
  for (const auto& [role, value] : factors) {
    if (role == OnlyIf) x = where(get(value), x, 0);
    if (role == Unless) x = where(get(value), 0, x);
  }
  return x;
}

bool vanishes_with(const Graph& scalars, Value value, Value cause) {
  Values vanishing{cause};
  const auto vanishes = [&](Value one) {
    return contains(vanishing, one) || is_zero(scalars, one);
  };
  for (const Value one : ancestors(scalars, {value}, [&](Value given) { return given == cause; })) {
    const Node& node = scalars.producer(one);
    const Values& in = node.operands;
    if ((node.is(Fn::Mul) && std::ranges::any_of(in, vanishes)) ||
        ((node.is(Fn::Div) || node.is(Fn::Neg) || node.is(Fn::Convert)) && vanishes(in[0])) ||
        ((node.is(Fn::Add) || node.is(Fn::Sub)) && std::ranges::all_of(in, vanishes)) ||
        (node.is(Fn::Select) && std::ranges::all_of(sublist(in, 1), vanishes)))
      vanishing.push_back(one);
  }
  return vanishes(value);
}

Value before_widening(const Graph& graph, Value value) {
  const Node& node = graph.producer(value);
  const bool widens = node.is(Fn::Convert) && graph.dtype(value) == DType::F32 &&
                      is_half(graph.dtype(node.operands[0]));
  return widens ? node.operands[0] : value;
}

}  // namespace anygpu
