#pragma once

#include <map>

#include "frontends/tile/aggregation.hpp"

namespace anygpu::tile {

/// Differentiates a graph of elementwise nodes, and of what is made here. Gradients are made of the
/// same, so they can be differentiated in turn, up to the `order`.
class Differentiator {
 public:
  Differentiator(Graph& graph, int order) : graph_(graph), order_(order) {}

  Expr aggregate(const Aggregation& op);
  Expr broadcast(const Expr& x, const Shape& shape);
  Expr reshape(const Expr& x, const Shape& shape);
  Expr sigmoid(const Expr& x);

  /// Those of `wanted`, given those of the results.
  Exprs gradients(const Exprs& results, const Exprs& backs, const Exprs& wanted);

 private:
  using Rule = std::function<Expr(size_t operand, const Expr& result, const Expr& back)>;

  /// The value of `result`, whose gradient goes by the rule and not through its nodes.
  Expr with_rule(const Expr& result, const Exprs& operands, Rule rule);
  Aggregation transposed(Aggregation sum, size_t operand, const Expr& back);
  Expr extreme(const Aggregation& op);
  Expr product(const Aggregation& op);

  Graph& graph_;
  int order_;
  std::map<Value, std::pair<Values, Rule>> rules_;
};

}  // namespace anygpu::tile
