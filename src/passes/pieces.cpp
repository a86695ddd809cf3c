#include "passes/pieces.hpp"

#include "ops/build.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"

namespace anygpu {

Box Box::around(const Coordinates& coordinates, const Shape& shape) {
  Box box;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const Range range = coordinates[dim].range();
    const int64_t start = std::max<int64_t>(range.low, 0);
    box.starts.push_back(start);
    box.sizes.push_back(
        std::max<int64_t>(std::min<int64_t>(range.high + 1, shape[dim]) - start, 0));
  }
  return box;
}

Coordinates Box::points() const {
  Coordinates at = axes_of(shape());
  for (size_t dim = 0; dim < at.size(); ++dim) at[dim] = at[dim] + starts[dim];
  return at;
}

Coordinates Box::relative(Coordinates coordinates) const {
  for (size_t dim = 0; dim < starts.size(); ++dim)
    coordinates[dim] = coordinates[dim] - starts[dim];
  return coordinates;
}

IndexMap restricted(const IndexMap& map, const Box& box) {
  Coordinates at = box.points();
  for (const Range range : map.dynamic)
    at.push_back(Index::variable(static_cast<int>(at.size()), range));
  return {mapped(map.coordinates, [&](const Index& index) { return index.substitute(at); }),
          map.guard.substitute(at), map.dynamic};
}

Value Pieces::part(Value old, const Box& box) {
  if (graph.nodes().size() > most_nodes_) throw TooMany();
  if (const auto found = parts_.find({old, box}); found != parts_.end()) return found->second;
  const Value made = pieces_[old].empty() ? compute(old, box) : join(pieces_[old], box);
  return parts_[{old, box}] = made;
}

Value Pieces::join(const std::vector<Piece>& pieces, const Box& box) {
  std::optional<Value> joined;
  for (const Piece& piece : pieces) {
    if (piece.box == box) return piece.value;
    IndexMap map{piece.box.relative(box.points())};
    for (size_t dim = 0; dim < box.sizes.size(); ++dim)
      map.guard.within(map.coordinates[dim], piece.box.sizes[dim]);
    if (!map.guard.never()) joined = view(graph, piece.value, box.shape(), map, joined);
  }
  return joined.value();
}

Value Pieces::assemble(Value old) {
  if (pieces_[old].size() < 2) return whole(old);
  const Type type = old_.type(old);
  Value target = splat(graph, {type.dtype, 0}, type.shape);
  for (const auto& [box, piece] : pieces_[old]) {
    target = graph.add(Scatter{{box.points()}}, {target, piece}, {type},
                       {overwriting_region(type.dtype)})[0];
  }
  pieces_[old].clear();
  add(old, Box::all_of(type.shape), target);
  return target;
}

Value Pieces::compute(Value old, const Box& box) {
  const Node& node = old_.producer(old);
  if (node.is<View>()) return compute_view(node, box);
  const Type type{old_.dtype(old), box.shape()};
  if (const auto* op = node.as<Iota>())
    return iota(graph, type, op->value.substitute(box.points()));
  const Values operands = mapped(node.operands, [&](Value operand) { return part(operand, box); });
  graph.origin = node.origin;
  return graph.add(node.op, operands, type);
}

Value Pieces::compute_view(const Node& node, const Box& box) {
  IndexMap map = restricted(std::get<View>(node.op).map, box);
  const Value source = node.operands[0];
  const Box read = pieces_[source].size() == 1 ? pieces_[source][0].box
                                               : Box::around(map.coordinates, old_.shape(source));
  if (map.guard.never() || read.elements() == 0) return part(node.operands[1], box);
  map.coordinates = read.relative(std::move(map.coordinates));
  const Value elements = part(source, read);
  const auto fill = map.guard.always() ? std::nullopt : std::optional(part(node.operands[1], box));
  const Values indices =
      mapped(sublist(node.operands, 2), [&](Value index) { return part(index, box); });
  graph.origin = node.origin;
  return view(graph, elements, box.shape(), std::move(map), fill, indices);
}

}  // namespace anygpu
