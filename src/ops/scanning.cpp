#include "ops/scanning.hpp"

#include "base/error.hpp"
#include "ops/control.hpp"
#include "ops/expression.hpp"
#include "ops/movement.hpp"

namespace anygpu {
namespace {

/// A tensor with more elements is bound by memory, and one with fewer by launches.
constexpr int64_t kFewElements = int64_t{1} << 17;
constexpr int64_t kLongestBlock = 256;

/// The tensors are [outer, length, inner]. Each element adds up those of its block that come before
/// it. Without a `block`, a line is one.
Values totals_within(Graph& graph, const Values& lines, const Values& starts,
                     std::optional<int64_t> block, const Graph& region) {
  const Shape shape = graph.shape(lines[0]);
  const Shape terms = concat({block ? Size(*block) : shape[1]}, shape);
  const Coordinates axes = axes_of(terms);
  IndexMap map{{axes[1], block ? axes[2] / *block * *block + axes[0] : axes[0], axes[3]}};
  map.guard.below(map.coordinates[1], shape[1]);
  // A selection, since loads that are guarded are neither merged nor shared between lanes.
  const Index ahead = (block ? axes[2] % *block : axes[2]) - axes[0];
  const Expr counts = Expr(graph, iota(graph, {DType::S32, terms}, ahead)) >= 0;
  const Values views = mapped(sequence(std::ssize(lines)), [&](int64_t i) {
    const Expr term(graph, view(graph, lines[i], terms, map, starts.at(i)));
    return where(counts, term, term.with(starts[i])).value();
  });
  return reduce(graph, views, starts, {.dims = {0}, .ordered = true}, region);
}

Values reshaped(Graph& graph, const Values& values, const Shape& shape) {
  return mapped(values, [&](Value value) { return reshape(graph, value, shape); });
}

/// Reads the lines twice: for the blocks' totals, and to add to those what a block has so far.
Values totals_along(Graph& graph, const Values& operands, const Values& starts, int64_t dim,
                    const Graph& region) {
  const Shape given = graph.shape(operands[0]);
  const Shape shape{product(sublist(given, 0, dim)), given.at(dim),
                    product(sublist(given, dim + 1))};
  const Values lines = reshaped(graph, operands, shape);
  const int64_t elements = product(shape).hint();
  const int64_t block = elements > kFewElements ? 16 : 64;
  if (shape[1] <= (elements > kFewElements / 2 ? block : kLongestBlock))
    return reshaped(graph, totals_within(graph, lines, starts, std::nullopt, region), given);

  const Size blocks = (shape[1] - 1) / block;  // No element needs the last one's total.
  const Values cut = mapped(lines, [&](Value line) {
    return reshape(graph, slice_dim(graph, line, 1, 0, blocks * block),
                   {shape[0], blocks, block, shape[2]});
  });
  const bool commutes = std::ranges::any_of(std::array{Fn::Add, Fn::Mul, Fn::Max, Fn::Min},
                                            [&](Fn fn) { return only_applies(region, fn); });
  const Values sums = reduce(graph, cut, starts, {.dims = {2}, .ordered = !commutes}, region);
  const Values across = totals_along(graph, sums, starts, 1, region);
  IndexMap earlier{axes_of(shape)};
  earlier.coordinates[1] = earlier.coordinates[1] / block - 1;
  earlier.guard.within(earlier.coordinates[1], blocks);
  const Values before = mapped(sequence(std::ssize(lines)), [&](int64_t i) {
    return view(graph, across[i], shape, earlier, starts[i]);
  });
  const Values both = concat(before, totals_within(graph, lines, starts, block, region));
  const std::optional<Values> totals = apply_region(graph, region, reshaped(graph, both, given));
  if (!totals) fail(Fault::Unsupported, "a running total may hold only arithmetic");
  return *totals;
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
  return totals_along(graph, operands, starts, dim, region);
}

}  // namespace anygpu
