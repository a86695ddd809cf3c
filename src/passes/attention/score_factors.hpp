#pragma once

// The algebra that lets work leave a sum over scores.

#include "ops/expression.hpp"
#include "passes/attention/score_formula.hpp"

namespace anygpu {

struct Factor {
  enum class Role : uint8_t { Times, Over, Negated, OnlyIf, Unless };
  Role role = Role::Times;
  Value value = -1;
  bool operator==(const Factor&) const = default;
};
using Factors = std::vector<Factor>;

struct Factored {
  Factors steady;  ///< Those that do not change along the side.
  Factors varying;
};

/// A scalar of the formula as a product, but for the roundings between its factors.
Factored factors_of(const ScoreFormula& formula, Value scalar, int side);

/// A float32 times the factors, whose values `get` gives.
Expr scaled(Expr x, const Factors& factors, const std::function<Expr(Value)>& get);

/// Whether the value is zero wherever `cause` is, and all else is finite.
bool vanishes_with(const Graph& scalars, Value value, Value cause);

/// The 16-bit float that the value was widened from, or else the value.
Value before_widening(const Graph& graph, Value value);

}  // namespace anygpu
