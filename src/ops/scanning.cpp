#include "ops/scanning.hpp"

#include "base/error.hpp"
#include "ops/build.hpp"
#include "ops/control.hpp"
#include "ops/movement.hpp"

namespace anygpu {
namespace {

constexpr int64_t kBlock = 16;

/// Each element adds up all that come before it.
Values short_totals(Graph& graph, const Values& operands, const Values& starts, int64_t dim,
                    const Graph& region) {
  const Shape shape = graph.shape(operands[0]);
  const Shape terms = concat({shape[dim]}, shape);
  const Coordinates axes = axes_of(terms);
  IndexMap map{sublist(axes, 1)};
  map.guard.below(axes[0], map.coordinates[dim] + 1);
  map.coordinates[dim] = axes[0];
  const Values views = mapped(sequence(std::ssize(operands)), [&](int64_t i) {
    return view(graph, operands[i], terms, map, starts.at(i));
  });
  return reduce(graph, views, starts, {.dims = {0}, .ordered = true}, region);
}

bool is_everywhere(const Graph& graph, Value value, int64_t number) {
  const Node& node = graph.producer(value);
  if (const auto* op = node.as<View>())
    return op->map.guard.always() && is_everywhere(graph, node.operands[0], number);
  return graph.splat_value(value) == Scalar::of_integer(DType::S32, number);
}

}  // namespace

Values running_totals(Graph& graph, const Values& operands, const Values& starts, int64_t dim,
                      const Graph& region) {
  const Shape shape = graph.shape(operands.at(0));
  // Keras counts the rows and columns of a causal mask so, which would take memory for each point.
  if (is_everywhere(graph, operands[0], 1) && is_everywhere(graph, starts.at(0), 0) &&
      operands.size() == 1 && only_applies(region, Fn::Add))
    return {iota(graph, graph.type(operands[0]), axes_of(shape).at(dim) + 1)};
  if (shape.at(dim) <= kBlock) return short_totals(graph, operands, starts, dim, region);

  // Totals within blocks; then those of the blocks' last elements, which are added to the next.
  const int64_t outer = product(sublist(shape, 0, dim));
  const int64_t inner = product(sublist(shape, dim + 1));
  const int64_t blocks = ceil_div(shape[dim], kBlock);
  const Shape cut{outer, blocks, kBlock, inner};
  const int64_t excess = blocks * kBlock - shape[dim];
  const Ints all = sequence(std::ssize(operands));
  const Values blocked = mapped(all, [&](int64_t i) {
    const Value flat = reshape(graph, operands[i], {outer, shape[dim], inner});
    return reshape(graph, pad(graph, flat, {{}, {0, excess}, {}}, starts.at(i)), cut);
  });
  const Values within = short_totals(graph, blocked, starts, 2, region);
  const Values lasts =
      mapped(within, [&](Value v) { return slice_dim(graph, v, 2, kBlock - 1, kBlock); });
  const Values across = running_totals(graph, lasts, starts, 1, region);
  const Values before = mapped(all, [&](int64_t i) {
    return broadcast(graph, pad(graph, across[i], {{}, {1, -1}, {}, {}}, starts[i]), cut,
                     sequence(4));
  });
  const std::optional<Values> totals = apply_region(graph, region, concat(before, within));
  if (!totals) fail(Fault::Unsupported, "a running total may hold only arithmetic");
  return mapped(*totals, [&](Value v) {
    const Value flat = reshape(graph, v, {outer, blocks * kBlock, inner});
    return reshape(graph, slice_dim(graph, flat, 1, 0, shape[dim]), shape);
  });
}

}  // namespace anygpu
