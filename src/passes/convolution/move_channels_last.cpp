#include "base/lists.hpp"
#include "ops/build.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

// A value whose channels lie last in memory is written as a transposed view of the tensor that does
// lie so. Each rule takes such a view from a node's operands, and puts one on its results.

namespace anygpu {
namespace {

/// The dimensions in order, but with `dim` at the end.
Ints with_last(int64_t rank, int64_t dim) { return concat(other_dims(rank, {dim}), {dim}); }

Ints inverse(const Ints& order) { return positions_in(order, sequence(std::ssize(order))); }

bool changes_memory(const Shape& shape, int64_t dim) {
  return shape[dim].hint() > 1 && product(sublist(shape, dim + 1)).hint() > 1;
}

/// The dimension that is last in the value's source, if the value is such a view.
std::optional<int64_t> moved_dim(const Graph& graph, Value value) {
  const Node& node = graph.producer(value);
  const auto* op = node.as<View>();
  const Shape shape = graph.shape(value);
  if (op == nullptr || shape.size() < 3 || op->map.coordinates.size() != shape.size())
    return std::nullopt;
  const Coordinates axes = axes_of(shape);
  const int64_t dim = position_of(axes, op->map.coordinates.back());
  if (dim == std::ssize(shape) || !changes_memory(shape, dim)) return std::nullopt;
  const Ints order = with_last(std::ssize(shape), dim);
  const bool is_so =
      op->map == IndexMap{pick(axes, order)} && graph.shape(node.operands[0]) == pick(shape, order);
  return is_so ? std::optional(dim) : std::nullopt;
}

std::optional<int64_t> first_moved_dim(const Graph& graph, const Values& values) {
  for (const Value value : values) {
    if (const auto dim = moved_dim(graph, value)) return dim;
  }
  return std::nullopt;
}

Value moved(Graph& graph, Value value, int64_t dim) {
  if (moved_dim(graph, value) == dim) return graph.producer(value).operands[0];
  return transpose(graph, value, with_last(graph.type(value).rank(), dim));
}

Values moved(Graph& graph, const Values& values, int64_t dim) {
  return mapped(values, [&](Value value) { return moved(graph, value, dim); });
}

Value moved_back(Graph& graph, Value value, int64_t dim) {
  return transpose(graph, value, inverse(with_last(graph.type(value).rank(), dim)));
}

Type moved(const Type& type, int64_t dim) {
  return {type.dtype, pick(type.shape, with_last(type.rank(), dim))};
}

Value stored(Graph& graph, Value value) {
  return graph.add(Materialize{}, {value}, graph.type(value));
}

/// As in NCHW and OIHW.
bool is_channels_first(const Ints& layout) {
  return layout.size() > 2 && std::max(layout[0], layout[1]) == 1;
}

std::optional<Values> on_convolution(Graph& graph, const Draft& draft, Convolution op) {
  const int64_t rank = draft.types[0].rank();
  const auto relabel = [&](Ints& layout) { layout = pick(inverse(with_last(rank, 1)), layout); };
  const auto operand = [&](Value value, Ints& layout) {
    if (!is_channels_first(layout)) return value;
    relabel(layout);
    if (moved_dim(graph, value) == 1 || !changes_memory(graph.shape(value), 1))
      return moved(graph, value, 1);
    // Before it is widened, so that a 16-bit tensor stays one.
    const Node node = graph.producer(value);
    const bool widens = node.is(Fn::Convert) && is_half(graph.dtype(node.operands[0]));
    return convert(graph, stored(graph, moved(graph, widens ? node.operands[0] : value, 1)),
                   graph.dtype(value));
  };
  const Values operands{operand(draft.operands[0], op.input_layout),
                        operand(draft.operands[1], op.filter_layout)};
  if (!is_channels_first(op.result_layout)) return Values{graph.add(op, operands, draft.types[0])};
  relabel(op.result_layout);
  const Value result = moved_back(graph, graph.add(op, operands, moved(draft.types[0], 1)), 1);
  // A filter's gradient goes on to meet the filter, and so returns to that layout at once.
  const Shape taps = mapped(op.windows, [](const Window& window) { return window.size; });
  const bool is_gradient = product(sublist(draft.types[0].shape, 2)).hint() < product(taps).hint();
  return Values{is_gradient && changes_memory(draft.types[0].shape, 1) ? stored(graph, result)
                                                                       : result};
}

std::optional<Values> on_view(Graph& graph, const Draft& draft, const IndexMap& map) {
  const Type& type = draft.types[0];
  std::optional<int64_t> dim = moved_dim(graph, draft.operands[1]);
  if (const auto channels = moved_dim(graph, draft.operands[0])) {
    const Ints along = filtered(sequence(type.rank()), [&](int64_t axis) {
      return map.coordinates[*channels].mentions(static_cast<int>(axis));
    });
    if (along.size() == 1) dim = along[0];
  }
  if (!dim || type.rank() < 3 || !changes_memory(type.shape, *dim)) return std::nullopt;
  const Shape shape = moved(type, *dim).shape;
  Coordinates at = pick(axes_of(shape), inverse(with_last(type.rank(), *dim)));
  for (const Range range : map.dynamic)
    at.push_back(Index::variable(static_cast<int>(at.size()), range));
  const IndexMap turned{
      mapped(map.coordinates, [&](const Index& index) { return index.substitute(at); }),
      map.guard.substitute(at), map.dynamic};
  const Value fill = moved(graph, draft.operands[1], *dim);
  return Values{moved_back(graph,
                           view(graph, draft.operands[0], shape, turned, fill,
                                moved(graph, sublist(draft.operands, 2), *dim)),
                           *dim)};
}

std::optional<Values> on_reduction(Graph& graph, const Draft& draft, const Reduce& op) {
  const size_t count = draft.types.size();
  const auto dim = first_moved_dim(graph, sublist(draft.operands, 0, count));
  if (!dim || (op.ordered && contains(op.dims, *dim))) return std::nullopt;
  const int64_t rank = graph.type(draft.operands[0]).rank();
  const Reduce turned{pick(inverse(with_last(rank, *dim)), op.dims), op.ordered};
  Values results = reduce(graph, moved(graph, sublist(draft.operands, 0, count), *dim),
                          sublist(draft.operands, count), turned, draft.regions[0]);
  if (contains(op.dims, *dim)) return results;
  const int64_t kept = position_of(other_dims(rank, op.dims), *dim);
  return mapped(results, [&](Value result) { return moved_back(graph, result, kept); });
}

bool has_channels_first(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    const auto* op = node.as<Convolution>();
    return op != nullptr
               ? is_channels_first(op->input_layout) && is_channels_first(op->result_layout)
               : std::ranges::any_of(node.regions, has_channels_first);
  });
}

}  // namespace

Graph move_channels_last(Graph graph) {
  if (!has_channels_first(graph)) return graph;
  const auto rule = [](Graph& out, const Draft& draft) -> std::optional<Values> {
    if (const auto* op = draft.as<Convolution>()) return on_convolution(out, draft, *op);
    if (const auto* op = draft.as<View>()) return on_view(out, draft, op->map);
    if (const auto* op = draft.as<Reduce>()) return on_reduction(out, draft, *op);
    const auto dim = draft.is<Elementwise>() ? first_moved_dim(out, draft.operands) : std::nullopt;
    if (!dim) return std::nullopt;
    return Values{moved_back(
        out, out.add(draft.op, moved(out, draft.operands, *dim), moved(draft.types[0], *dim)),
        *dim)};
  };
  return simplify(rewrite(std::move(graph), rule), false);
}

}  // namespace anygpu
