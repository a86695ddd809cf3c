#pragma once

#include <array>
#include <map>

#include "ir/graph.hpp"

namespace anygpu {

/// A tensor's element, at coordinates in the variables of a ScoreFormula.
struct Access {
  Value value = -1;
  Coordinates at;

  /// The tensor of such elements, with `variables` written in its axes.
  Value read(Graph& graph, const Shape& shape, const Coordinates& variables) const;
};

/// A family of scores, whatever their layouts, as arithmetic on scalars at one point of its first
/// product. A *side* is one of that product's two matrix axes.
struct ScoreFormula {
  /// The variables: the batch, the two sides, and the position in a vector.
  static constexpr int kBatch = 0, kInner = 3;
  static constexpr int other(int side) { return 3 - side; }

  struct Product {
    std::array<Access, 2> factors;  ///< Along sides 1 and 2.
    Size depth = 1;
  };

  /// A reduction or a product that reads the scores, and sums one side away.
  struct Sink {
    Value value = -1;
    Value term = -1;  ///< In `scalars`.
    int over = 0;
    bool is_maximum = false;
    std::optional<Access> vectors;  ///< The other operand of a product.
    Size width = 1;
    Coordinates placement;  ///< Of the value's elements, in [batch, the other side, width].
  };

  Graph scalars;  ///< Each parameter is a key of one of the next two.
  std::map<Value, Product> products;
  std::map<Value, Access> given;
  std::vector<Sink> sinks;
  Shape points;       ///< The sizes of the batch and the sides.
  Shape batch_shape;  ///< The dimensions that make up the batch.
  Precision precision = Precision::TensorFloat32;

  /// The parameters that the scalars depend on.
  Values inputs_of(const Values& wanted) const;
  bool has_product(Value scalar) const;
  bool varies_along(Value scalar, int side) const;
  /// A scalar at all points of a tensor, with `variables` written in its axes. Each product counts
  /// as `stand_in`.
  Value spread(Value scalar, Graph& graph, const Shape& shape, const Coordinates& variables,
               double stand_in = 0) const;
};

/// `users` are the values that read the family and are not of it. Nothing unless all are sinks, and
/// all of the family meets point by point.
std::optional<ScoreFormula> formula_of(const Graph& graph, const Values& family,
                                       const Values& users);

}  // namespace anygpu
