#include "ir/form.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "schedule/unpacking.hpp"

namespace anygpu {
namespace {

constexpr int64_t kMostSlices = 8;

/// From each element of the target to the update that lands on it, if the updates lie at even
/// steps. The dynamic indices are the same for all.
std::optional<IndexMap> inverse_of(const IndexMap& map, const Shape& updates, const Shape& target) {
  const Index address = flatten(map.coordinates, target);
  Ints dims =
      filtered(sequence(std::ssize(updates)), [&](int64_t dim) { return updates[dim] != 1; });
  const auto step = [&](int64_t dim) {
    return address.stride(static_cast<int>(dim)).value_or(0).hint();
  };
  std::ranges::sort(dims, std::greater<>(), step);
  int64_t span = 1;
  for (const int64_t dim : Ints(dims.rbegin(), dims.rend())) {
    if (step(dim) < span) return std::nullopt;
    span += step(dim) * (updates[dim] - 1);
  }
  Coordinates at_first(updates.size());
  for (size_t i = 0; i < map.dynamic.size(); ++i)
    at_first.push_back(Index::variable(static_cast<int>(target.size() + i), map.dynamic[i]));
  Index rest = flatten(axes_of(target), target) - address.substitute(at_first);
  IndexMap inverse{Coordinates(updates.size()), Guard().non_negative(rest), map.dynamic};
  for (const int64_t dim : dims) {
    inverse.coordinates[dim] = rest / step(dim);
    inverse.guard.below(inverse.coordinates[dim], updates[dim]);
    rest = rest % step(dim);
  }
  inverse.guard.non_negative(-rest);
  return inverse;
}

/// The one number that the value has everywhere, if it is a broadcast.
std::optional<Value> scalar_behind(const Graph& graph, Value value) {
  const Node& node = graph.producer(value);
  const auto* op = node.as<View>();
  const bool is_so =
      op != nullptr && op->map.guard.always() && graph.shape(node.operands[0]).empty();
  return is_so ? std::optional(node.operands[0]) : std::nullopt;
}

}  // namespace

Graph select_unpacked_slices(Graph graph) {
  return rewrite(std::move(graph), [](Graph& out, const Draft& draft) -> std::optional<Values> {
    const auto* op = draft.as<Scatter>();
    if (op == nullptr || !op->map.guard.always()) return std::nullopt;
    const Value target = draft.operands[0];
    const Value updates = draft.operands[1];
    const Type& type = draft.types[0];
    Value start = target;
    while (out.producer(start).is<View>()) start = out.producer(start).operands[0];
    if (!is_plain(type.shape) || !is_plain(out.shape(updates)) || !is_plain(draft.op) ||
        !(out.producer(start).is<Splat>() || is_unpacked(out, start, kMostSlices)) ||
        !is_unpacked(out, updates, kMostSlices) ||
        !same_structure(draft.regions[0], overwriting_region(type.dtype)))
      return std::nullopt;
    Values indices;
    for (const Value index : sublist(draft.operands, 2)) {
      const std::optional<Value> scalar = scalar_behind(out, index);
      if (!scalar) return std::nullopt;
      indices.push_back(broadcast(out, *scalar, type.shape));
    }
    const std::optional<IndexMap> inverse = inverse_of(op->map, out.shape(updates), type.shape);
    if (!inverse) return std::nullopt;
    return Values{view(out, updates, type.shape, *inverse, target, indices)};
  });
}

}  // namespace anygpu
