#pragma once

#include <map>

#include "ir/graph.hpp"

namespace anygpu {

/// A rectangular part of a tensor.
struct Box {
  Ints starts;
  Ints sizes;

  static Box all_of(const Shape& shape) { return {Ints(shape.size(), 0), as_ints(shape)}; }
  /// The smallest that holds the coordinates, as far as they lie in the shape. It may be empty.
  static Box around(const Coordinates& coordinates, const Shape& shape);

  Shape shape() const { return as_shape(sizes); }
  int64_t elements() const { return product(sizes); }
  Box along(const Ints& dims) const { return {pick(starts, dims), pick(sizes, dims)}; }
  /// Where each of its points lies in the whole.
  Coordinates points() const;
  /// The coordinates, counted from its corner.
  Coordinates relative(Coordinates coordinates) const;

  auto operator<=>(const Box&) const = default;
};

/// The map for the points of a box alone.
IndexMap restricted(const IndexMap& map, const Box& box);

/// Writes a new graph, in which each tensor of an old one stands in one piece or in several. A
/// pointwise tensor that was given none is computed for just the boxes that are asked of it.
class Pieces {
 public:
  /// Thrown once the new graph has more than `most_nodes`.
  struct TooMany : std::exception {};

  Pieces(const Graph& old, size_t most_nodes)
      : old_(old), most_nodes_(most_nodes), pieces_(old.value_count()) {}

  /// The boxes of a tensor cover it once.
  void add(Value old, const Box& box, Value piece) { pieces_[old].push_back({box, piece}); }

  /// Those elements, as a view of the pieces that hold them.
  Value part(Value old, const Box& box);
  Value whole(Value old) { return part(old, Box::all_of(old_.shape(old))); }
  /// The whole, written into one tensor piece by piece, so that they need not all be alive at once.
  Value assemble(Value old);
  /// Applies a pointwise tensor's own node to parts of its operands.
  Value compute(Value old, const Box& box);

  Graph graph;

 private:
  struct Piece {
    Box box;
    Value value;
  };

  Value compute_view(const Node& node, const Box& box);
  Value join(const std::vector<Piece>& pieces, const Box& box);

  const Graph& old_;
  size_t most_nodes_;
  std::vector<std::vector<Piece>> pieces_;
  std::map<std::pair<Value, Box>, Value> parts_;
};

}  // namespace anygpu
