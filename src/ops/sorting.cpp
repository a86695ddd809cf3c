#include "ops/sorting.hpp"

#include "base/error.hpp"
#include "ir/verifier.hpp"
#include "ops/build.hpp"
#include "ops/control.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"

// A bitonic network in which every exchange puts the lesser element first, so that a partner beyond
// the end needs no padding. It is a loop of one kernel, whatever the length. Short lines are sorted
// by counting instead, which takes three launches, and has one form for all lengths.

namespace anygpu {
namespace {

/// So many comparisons take less time than the launches of a network's stages.
constexpr int64_t kMostPairs = int64_t{1} << 22;

/// In each stage, position i meets position i xor mask.
std::vector<double> partner_masks(int64_t length) {
  std::vector<double> masks;
  for (int64_t run = 1; run < length; run *= 2) {
    masks.push_back(static_cast<double>(2 * run - 1));
    for (int64_t gap = run / 2; gap > 0; gap /= 2) masks.push_back(static_cast<double>(gap));
  }
  return masks;
}

Value taken_along(Graph& graph, Value tensor, int64_t dim, Value positions) {
  const Shape shape = graph.shape(tensor);
  IndexMap map{axes_of(shape), {}, {{0, shape[dim] - 1}}};
  map.coordinates[dim] = Index::variable(static_cast<int>(shape.size()), map.dynamic[0]);
  return view(graph, tensor, shape, map, std::nullopt, {positions});
}

/// The last of each holds the elements' first positions, which settle ties.
Value comes_first(Graph& graph, const Values& ours, const Values& theirs, const Graph& before) {
  const auto precedes = [&](const Values& first, const Values& second) {
    Values arguments;
    for (size_t i = 0; i + 1 < first.size(); ++i)
      arguments = concat(arguments, {first[i], second[i]});
    const std::optional<Values> verdict = apply_region(graph, before, arguments);
    if (!verdict) fail(Fault::Unsupported, "a comparator may hold only arithmetic");
    return verdict->at(0);
  };
  const Value ahead = precedes(ours, theirs);
  const Value is_decided = apply(graph, Fn::Xor, {ahead, precedes(theirs, ours)});
  return apply(graph, Fn::Select,
               {is_decided, ahead, apply(graph, Fn::Lt, {ours.back(), theirs.back()})});
}

/// Each element's place is the number of those that come before it.
Values sort_by_counting(Graph& graph, const Values& operands, int64_t dim, const Graph& before) {
  const Shape shape = graph.shape(operands[0]);
  const Shape pairs = concat(shape, {shape[dim]});
  const Ints last{std::ssize(shape)};
  const Coordinates ours = sublist(axes_of(pairs), 0, shape.size());
  Coordinates theirs = ours;
  theirs[dim] = axes_of(pairs).back();
  const auto at = [&](const Coordinates& place, const Values& tensors) {
    return concat(mapped(tensors, [&](Value v) { return view(graph, v, pairs, {place}); }),
                  {iota(graph, {DType::S32, pairs}, place[dim])});
  };
  const auto ranks = [&](const Values& tensors, const Graph& order) {
    const Value is_earlier = comes_first(graph, at(theirs, tensors), at(ours, tensors), order);
    return sum(graph, convert(graph, is_earlier, DType::S32), last);
  };
  // Under a comparator that is no order, as with NaNs, counts may be equal. Their ranks never are.
  const Value place = ranks({ranks(operands, before)}, binary_region(Fn::Lt, DType::S32));
  const Values other = at(theirs, {place});
  const Value is_here = apply(graph, Fn::Eq, {other[0], at(ours, {})[0]});
  const Value source = sum(
      graph, apply(graph, Fn::Select, {is_here, other[1], splat_like(graph, other[1], 0)}), last);
  return mapped(operands, [&](Value v) { return taken_along(graph, v, dim, source); });
}

/// `tensors` are as for comes_first().
Values exchange(Graph& graph, const Values& tensors, Value mask, int64_t dim, const Graph& before) {
  const Shape shape = graph.shape(tensors[0]);
  const Value position = iota(graph, {DType::S32, shape}, axes_of(shape)[dim]);
  const Value partner = apply(graph, Fn::Xor, {position, broadcast(graph, mask, shape)});
  const Values theirs =
      mapped(tensors, [&](Value v) { return taken_along(graph, v, dim, partner); });

  const Value is_lesser = comes_first(graph, tensors, theirs, before);
  const Value misplaced =
      apply(graph, Fn::Xor, {is_lesser, apply(graph, Fn::Lt, {position, partner})});
  const Value exists =
      apply(graph, Fn::Lt, {partner, splat_like(graph, partner, static_cast<double>(shape[dim]))});
  const Value swaps = apply(graph, Fn::And, {misplaced, exists});
  return mapped(sequence(std::ssize(tensors)), [&](int64_t i) {
    return apply(graph, Fn::Select, {swaps, theirs[i], tensors[i]});
  });
}

}  // namespace

Values sort(Graph& graph, const Values& operands, int64_t dim, const Graph& before) {
  require(!operands.empty(), "there is nothing to sort");
  const Shape shape = graph.shape(operands[0]);
  if (dim < 0) dim += std::ssize(shape);
  check_dims({dim}, std::ssize(shape));
  if (shape[dim] > INT32_MAX) fail(Fault::Unsupported, "cannot sort a dimension of 2^31 or more");
  if (shape[dim] < 2 || product(shape) == 0) return operands;
  if (product(shape) <= kMostPairs / shape[dim])
    return sort_by_counting(graph, operands, dim, before);
  const std::vector<double> masks = partner_masks(shape[dim]);
  const Values state =
      concat(operands, {iota(graph, {DType::S32, shape}, axes_of(shape)[dim]),
                        constant(graph, Tensor::from({DType::S32, {std::ssize(masks)}}, masks))});
  const Values sorted = counted_loop(
      graph, std::ssize(masks), state, [&](Graph& body, Value stage, const Values& in) {
        const Value mask = reshape(body, dynamic_slice(body, in.back(), {stage}, {1}), {});
        return exchange(body, sublist(in, 0, in.size() - 1), mask, dim, before);
      });
  return sublist(sorted, 0, operands.size());
}

}  // namespace anygpu
