// Tile's contraction with all its sizes known, and how it is written in the graph's primitives.
#pragma once

#include "ops/expression.hpp"

namespace anygpu::tile {

/// Affine indices in the variables of `unknown`. Each must be at least 0, and below its size.
struct Access {
  Coordinates at;
  Shape shape;
};

/// For all whole values of the unknowns that keep every access within its bounds, a term is made of
/// the operands' elements and combined into the result's. An element that gets none is 0.
struct Aggregation {
  Fn fn = Fn::Add;
  Access result;
  Exprs operands;
  std::vector<Access> reads;  ///< One for each operand, and then any constraints.
  /// Without it, the term is the one operand, or the product of the two.
  std::function<Expr(const Exprs& elements)> formula;
  bool is_assignment = false;

  Expr term(const Exprs& elements) const;
};

inline Index unknown(int64_t id) { return Index::axis(static_cast<int>(id), 2); }
/// The variables that the indices mention, in the order in which they first come.
Ints variables_in(const Coordinates& indices);
/// Refuses an index whose numbers are so large that their products could overflow.
Index checked(const Index& index);

Expr lower(Graph& graph, const Aggregation& op);
/// How many terms each element of the result gets, as s32.
Expr count_terms(Graph& graph, Aggregation op);
/// A sum of products as the built-in convolution, if it slides a window.
std::optional<Expr> as_convolution(const Aggregation& op);

/// A box that holds every term once. Its axes are the result's, and then those that are reduced.
struct Space {
  Shape shape;
  std::vector<Coordinates> reads;
  Guard guard;  ///< Holds at the points that are terms.
};
Space space_of(const Aggregation& op);

}  // namespace anygpu::tile
