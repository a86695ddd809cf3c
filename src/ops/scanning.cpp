#include "ops/scanning.hpp"

#include "base/error.hpp"
#include "ops/control.hpp"
#include "ops/expression.hpp"
#include "ops/movement.hpp"

namespace anygpu {
namespace {

/// One group takes a line that is no longer.
constexpr int64_t kBlock = 4096;

Values reshaped(Graph& graph, const Values& values, const Shape& shape) {
  return mapped(values, [&](Value value) { return reshape(graph, value, shape); });
}

/// The tensors are [outer, length, inner]. A long line is read twice: for its blocks' totals, and
/// to add to those what a block has so far.
Values totals_of_lines(Graph& graph, const Values& lines, const Values& starts,
                       const Graph& region) {
  const Shape shape = graph.shape(lines[0]);
  const bool is_long = shape[1] > kBlock;
  Values within =
      graph.add(Scan{is_long ? kBlock : 0}, concat(lines, starts), graph.types(lines), {region});
  if (!is_long) return within;

  const Size blocks = (shape[1] - 1) / kBlock;  // No element needs the last one's total.
  const auto cut = [&](Value line) {
    return reshape(graph, slice_dim(graph, line, 1, 0, blocks * kBlock),
                   {shape[0], blocks, kBlock, shape[2]});
  };
  const auto last_of = [&](Value totals) {
    return slice_dim(graph, cut(totals), 2, kBlock - 1, kBlock);
  };
  const bool commutes = std::ranges::any_of(std::array{Fn::Add, Fn::Mul, Fn::Max, Fn::Min},
                                            [&](Fn fn) { return only_applies(region, fn); });
  // The first reading goes backwards, so that the second begins with what is still in the cache.
  const auto backwards = [&](const Values& values) {
    return mapped(values, [&](Value value) { return Expr(graph, value).reversed({0, 1}).value(); });
  };
  const Values sums =
      commutes ? backwards(reduce(graph, backwards(mapped(lines, cut)), starts, {{2}}, region))
               : reshaped(graph, mapped(within, last_of), {shape[0], blocks, shape[2]});
  const Values across = totals_of_lines(graph, sums, starts, region);
  IndexMap earlier{axes_of(shape)};
  earlier.coordinates[1] = earlier.coordinates[1] / kBlock - 1;
  earlier.guard.within(earlier.coordinates[1], blocks);
  const Values before = mapped(sequence(std::ssize(lines)), [&](int64_t i) {
    return view(graph, across[i], shape, earlier, starts[i]);
  });
  const std::optional<Values> totals = apply_region(graph, region, concat(before, within));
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
  // Rounded at each step, a long sum of 16-bit floats would stop growing.
  const DType dtype = graph.dtype(operands[0]);
  for (const Fn fn : {Fn::Add, Fn::Mul}) {
    if (!is_half(dtype) || !only_applies(region, fn)) continue;
    const auto wide = [&](Value value) { return Values{convert(graph, value, DType::F32)}; };
    const Values totals = running_totals(graph, wide(operands[0]), wide(starts[0]), dim,
                                         binary_region(fn, DType::F32));
    return {convert(graph, totals[0], dtype)};
  }
  const Shape lines{product(sublist(shape, 0, dim)), shape.at(dim),
                    product(sublist(shape, dim + 1))};
  return reshaped(graph, totals_of_lines(graph, reshaped(graph, operands, lines), starts, region),
                  shape);
}

}  // namespace anygpu
