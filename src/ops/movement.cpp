#include "ops/movement.hpp"

#include "base/error.hpp"
#include "ir/verifier.hpp"
#include "ops/build.hpp"

namespace anygpu {

Value view(Graph& graph, Value source, const Shape& shape, IndexMap map, std::optional<Value> fill,
           const Values& indices) {
  const DType dtype = graph.dtype(source);
  if (!fill || map.guard.always()) fill = splat(graph, {dtype, 0}, shape);
  if (graph.shape(*fill) != shape) fill = broadcast(graph, *fill, shape);
  if (map.guard.never() || graph.elements(source) == 0) return *fill;
  return graph.add(View{std::move(map)}, concat({source, *fill}, indices), {dtype, shape});
}

Value reshape(Graph& graph, Value source, const Shape& shape) {
  const Shape from = graph.shape(source);
  if (from == shape) return source;
  check_shape(shape);
  if (product(from) != product(shape))
    fail(Fault::InvalidInput, "cannot reshape [{}] to [{}]", join(from, ","), join(shape, ","));
  return view(graph, source, shape, {unflatten(flatten(axes_of(shape), shape), from)});
}

Value transpose(Graph& graph, Value source, const Ints& order) {
  const Shape from = graph.shape(source);
  check_dims(order, std::ssize(from));
  require(order.size() == from.size(), "a transpose must name every dimension");
  const Shape shape = pick(from, order);
  const Coordinates axes = axes_of(shape);
  Coordinates coordinates(order.size());
  for (size_t dim = 0; dim < order.size(); ++dim) coordinates[order[dim]] = axes[dim];
  return view(graph, source, shape, {coordinates});
}

Value broadcast(Graph& graph, Value source, const Shape& shape, const Ints& dims) {
  const Shape from = graph.shape(source);
  check_dims(dims, std::ssize(shape));
  require(dims.size() == from.size(), "a broadcast must place every dimension");
  Coordinates coordinates = pick(axes_of(shape), dims);
  for (size_t dim = 0; dim < from.size(); ++dim) {
    if (from[dim] == 1) {
      coordinates[dim] = 0;
    } else if (from[dim] != shape[dims[dim]]) {
      fail(Fault::InvalidInput, "cannot broadcast [{}] to [{}]", join(from, ","), join(shape, ","));
    }
  }
  return view(graph, source, shape, {coordinates});
}

Value slice(Graph& graph, Value source, const Shape& starts, const Shape& limits,
            const Ints& strides) {
  const Shape from = graph.shape(source);
  const size_t rank = from.size();
  require(starts.size() == rank && limits.size() == rank && strides.size() == rank,
          "a slice needs bounds for every dimension");
  Shape shape;
  Coordinates coordinates;
  for (int dim = 0; dim < std::ssize(from); ++dim) {
    require(starts[dim] >= 0 && starts[dim] <= limits[dim] && limits[dim] <= from[dim] &&
                strides[dim] > 0,
            "the slice {}:{}:{} does not fit a dimension of {}", starts[dim], limits[dim],
            strides[dim], from[dim]);
    shape.push_back(ceil_div(limits[dim] - starts[dim], strides[dim]));
    coordinates.push_back(Index::axis(dim, shape.back()) * strides[dim] + starts[dim]);
  }
  return view(graph, source, shape, {coordinates});
}

Value slice_dim(Graph& graph, Value source, int64_t dim, Size start, Size limit) {
  Shape limits = graph.shape(source);
  Shape starts(limits.size(), 0);
  starts.at(dim) = start;
  limits.at(dim) = limit;
  return slice(graph, source, starts, limits, Ints(limits.size(), 1));
}

Value reverse(Graph& graph, Value source, const Ints& dims) {
  const Shape shape = graph.shape(source);
  check_dims(dims, std::ssize(shape));
  Coordinates coordinates = axes_of(shape);
  for (const int64_t dim : dims) coordinates[dim] = shape[dim] - 1 - coordinates[dim];
  return view(graph, source, shape, {coordinates});
}

Value concatenate(Graph& graph, const Values& sources, int64_t dim) {
  require(!sources.empty(), "there is nothing to concatenate");
  if (sources.size() == 1) return sources.front();
  // By halves, so that an element of n parts takes log n decisions.
  const Value head = concatenate(graph, sublist(sources, 0, sources.size() / 2), dim);
  const Value tail = concatenate(graph, sublist(sources, sources.size() / 2), dim);
  Shape shape = graph.shape(head);
  const Shape tail_shape = graph.shape(tail);
  check_dims({dim}, std::ssize(shape));
  const Ints others = other_dims(std::ssize(shape), {dim});
  require(shape.size() == tail_shape.size() && pick(shape, others) == pick(tail_shape, others),
          "cannot concatenate tensors that differ in other dimensions");
  const Size border = shape[dim];
  shape[dim] += tail_shape[dim];
  IndexMap first{axes_of(shape)};
  IndexMap second = first;
  first.guard.below(first.coordinates[dim], border);
  second.coordinates[dim] = second.coordinates[dim] - border;
  second.guard.non_negative(second.coordinates[dim]);
  return view(graph, head, shape, first, view(graph, tail, shape, second));
}

Index spread_element(const Index& position, Size size, int64_t step, Guard& guard) {
  guard.within(position, (size - 1) * step + 1).non_negative(-(position % step));
  return position / step;
}

Value pad(Graph& graph, Value source, const std::vector<Padding>& paddings,
          std::optional<Value> fill) {
  const Shape from = graph.shape(source);
  require(paddings.size() == from.size(), "a pad needs sizes for every dimension");
  Shape shape;
  IndexMap map;
  for (int dim = 0; dim < std::ssize(from); ++dim) {
    const auto [low, high, interior] = paddings[dim];
    check_window({.pad_low = low, .pad_high = high, .input_dilation = interior + 1});
    shape.push_back(low + from[dim] +
                    (interior == 0 || from[dim] < 1 ? Size(0) : (from[dim] - 1) * interior) + high);
    map.coordinates.push_back(
        spread_element(Index::axis(dim, shape.back()) - low, from[dim], interior + 1, map.guard));
  }
  return view(graph, source, shape, map, fill);
}

bool is_reshape(const Graph& graph, const Node& node) {
  const auto* op = node.as<View>();
  if (op == nullptr || !op->map.guard.always()) return false;
  const Shape from = graph.shape(node.operands[0]);
  const Shape to = graph.shape(node.results[0]);
  return product(from) == product(to) &&
         flatten(op->map.coordinates, from) == flatten(axes_of(to), to);
}

}  // namespace anygpu
