// Tile's operators and built-in functions.
#pragma once

#include <variant>

#include "frontends/tile/gradients.hpp"

namespace anygpu::tile {

/// A size or a number is a Scalar, s64 or f64. It takes the type of the tensor that it meets.
using Quantity = std::variant<Scalar, Expr>;
using Quantities = std::vector<Quantity>;

DType common_dtype(const Quantities& operands);
Expr as_tensor(Graph& graph, const Quantity& x, DType dtype);
inline Expr as_tensor(Graph& graph, const Quantity& x) {
  return as_tensor(graph, x, common_dtype({x}));
}
/// Refuses anything but a whole number that fits an index.
int64_t as_whole(const Quantity& x);

Quantity call(Graph& graph, Differentiator& maker, std::string_view name, Quantities in);

}  // namespace anygpu::tile
