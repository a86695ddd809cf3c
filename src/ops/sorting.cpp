#include "ops/sorting.hpp"

#include "base/error.hpp"
#include "ir/verifier.hpp"
#include "ops/build.hpp"
#include "ops/control.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"

// A bitonic network in which every exchange puts the lesser element first, so that a partner beyond
// the end needs no padding. It is a loop of one kernel, whatever the length.

namespace anygpu {
namespace {

/// In each stage, position i meets position i xor mask.
std::vector<double> partner_masks(int64_t length) {
  std::vector<double> masks;
  for (int64_t run = 1; run < length; run *= 2) {
    masks.push_back(static_cast<double>(2 * run - 1));
    for (int64_t gap = run / 2; gap > 0; gap /= 2) masks.push_back(static_cast<double>(gap));
  }
  return masks;
}

/// The last of `tensors` holds the elements' first positions, which settle ties.
Values exchange(Graph& graph, const Values& tensors, Value mask, int64_t dim, const Graph& before) {
  const Shape shape = graph.shape(tensors[0]);
  const Value position = iota(graph, {DType::S32, shape}, axes_of(shape)[dim]);
  const Value partner = apply(graph, Fn::Xor, {position, broadcast(graph, mask, shape)});
  IndexMap map{axes_of(shape), {}, {{0, shape[dim] - 1}}};
  map.coordinates[dim] = Index::variable(static_cast<int>(shape.size()), map.dynamic[0]);
  const Values theirs =
      mapped(tensors, [&](Value v) { return view(graph, v, shape, map, std::nullopt, {partner}); });

  const auto precedes = [&](const Values& first, const Values& second) {
    Values arguments;
    for (size_t i = 0; i + 1 < first.size(); ++i)
      arguments = concat(arguments, {first[i], second[i]});
    const std::optional<Values> verdict = apply_region(graph, before, arguments);
    if (!verdict) fail(Fault::Unsupported, "a comparator may hold only arithmetic");
    return verdict->at(0);
  };
  const Value ahead = precedes(tensors, theirs);
  const Value is_decided = apply(graph, Fn::Xor, {ahead, precedes(theirs, tensors)});
  const Value is_lesser =
      apply(graph, Fn::Select,
            {is_decided, ahead, apply(graph, Fn::Lt, {tensors.back(), theirs.back()})});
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
  const std::vector<double> masks = partner_masks(shape[dim]);
  if (masks.empty() || product(shape) == 0) return operands;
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
