#pragma once

#include "ir/graph.hpp"

namespace anygpu {

/// Some of a contraction's labels, taken together as one row-major axis.
struct Axis {
  Ints labels;
  Shape shape;
  Size size() const { return product(shape); }
};

/// A contraction seen as a batch of matrix products, result[b,m,n] = sum over k of
/// rows[b,m,k] * columns[b,k,n]. The operands are ordered so that n holds the result's fastest
/// label where it can.
struct MatrixForm {
  Value rows;
  Value columns;
  Ints row_labels;
  Ints column_labels;
  Ints result_labels;
  Precision precision;
  Guard counted;
  Axis b, m, n, k;

  /// Whether there is too little to reuse along a side for tiles to gain anything.
  bool is_thin() const;
};

MatrixForm matrix_form(const Graph& graph, const Contraction& op, const Values& operands);

/// A guard over a contraction's labels, with these coordinates put in for them.
Guard guard_at(const Guard& guard, const Ints& labels, const Coordinates& at);

/// Whether the node makes float32 of 16 bits, or int32 of int8. A product reads through that.
bool is_widening(const Graph& graph, const Node& node);

/// The type of the tensor that a product reads: the one behind the value's views and widenings.
/// float32 if a view fills with anything but zero.
DType source_type(const Graph& graph, Value value);

/// The coordinates along `labels`, given a position on each of some axes.
Coordinates coordinates_along(const Ints& labels,
                              const std::vector<std::pair<Axis, Index>>& positions);

}  // namespace anygpu
