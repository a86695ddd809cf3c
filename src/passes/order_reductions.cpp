#include "ops/build.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "schedule/reduction_layout.hpp"

namespace anygpu {
namespace {

/// What lies further back, or behind dearer work, is likely to be stored on the way.
constexpr int kMostNodesBack = 6;
constexpr int kDearestOnTheWay = 2;

/// Adds the strides, by the variables of `at`, of each tensor behind the value that has at least so
/// many elements.
void find_strides(const Graph& graph, Value value, const Coordinates& at, const Shape& shape,
                  int nodes_back, std::vector<Ints>& found) {
  const Node& node = graph.producer(value);
  if (node.is<Splat, Iota>() || graph.elements(value).hint() < product(shape).hint()) return;
  const auto* view = node.as<View>();
  const auto* op = node.as<Elementwise>();
  if (nodes_back < kMostNodesBack && view != nullptr && view->map.dynamic.empty()) {
    const Coordinates inner =
        mapped(view->map.coordinates, [&](const Index& one) { return one.hint().substitute(at); });
    find_strides(graph, node.operands[0], inner, shape, nodes_back + 1, found);
  } else if (nodes_back < kMostNodesBack && op != nullptr && cost(op->fn) <= kDearestOnTheWay) {
    for (const Value operand : node.operands)
      find_strides(graph, operand, at, shape, nodes_back + 1, found);
  } else {
    const Index address = flatten(at, as_shape(hints(graph.shape(value))));
    found.push_back(mapped(sequence(std::ssize(shape)), [&](int64_t dim) {
      return std::abs(address.stride(static_cast<int>(dim)).value_or(0).hint());
    }));
  }
}

/// The dimensions from the slowest in memory to the fastest, if all tensors behind agree on a
/// fastest that is not the last.
std::optional<Ints> order_in_memory(const Graph& graph, Value value) {
  const Shape shape = graph.shape(value);
  std::vector<Ints> strides;
  find_strides(graph, value, axes_of(as_shape(hints(shape))), shape, 0, strides);
  const Ints dims =
      filtered(sequence(std::ssize(shape)), [&](int64_t dim) { return shape[dim].hint() > 1; });
  if (strides.empty() || dims.empty() || contains(pick(strides[0], dims), 0)) return std::nullopt;
  Ints order = dims;
  std::ranges::stable_sort(order, std::greater<>(), [&](int64_t dim) { return strides[0][dim]; });
  const auto is_fastest = [&](const Ints& one) { return one[order.back()] == 1; };
  if (order.back() == dims.back() || !std::ranges::all_of(strides, is_fastest)) return std::nullopt;
  return concat(other_dims(std::ssize(shape), dims), order);
}

}  // namespace

Graph order_reductions(Graph graph, const DeviceProfile& device) {
  return rewrite(std::move(graph), [&](Graph& out, const Draft& draft) -> std::optional<Values> {
    const auto* op = draft.as<Reduce>();
    if (op == nullptr || op->ordered || !outlasts_launch(out.type(draft.operands[0]), device))
      return std::nullopt;
    const std::optional<Ints> order = order_in_memory(out, draft.operands[0]);
    if (!order) return std::nullopt;
    const size_t count = draft.types.size();
    const Values terms = mapped(sublist(draft.operands, 0, count),
                                [&](Value one) { return transpose(out, one, *order); });
    Ints dims = positions_in(*order, op->dims);
    std::ranges::sort(dims);
    const Ints kept = filtered(*order, [&](int64_t dim) { return !contains(op->dims, dim); });
    const Ints back = positions_in(kept, other_dims(std::ssize(*order), op->dims));
    return mapped(reduce(out, terms, sublist(draft.operands, count), {dims}, draft.regions[0]),
                  [&](Value result) { return transpose(out, result, back); });
  });
}

}  // namespace anygpu
