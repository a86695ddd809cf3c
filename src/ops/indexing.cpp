#include "ops/indexing.hpp"

#include "base/error.hpp"
#include "ir/verifier.hpp"
#include "ops/build.hpp"
#include "ops/movement.hpp"

namespace anygpu {
namespace {

enum class Outside { Clamp, Skip };

/// Saturates, so that a huge index stays out of range.
Value as_index(Graph& graph, Value index) {
  index = convert(graph, index, arithmetic_type(graph.dtype(index)));
  const DType dtype = graph.dtype(index);
  require(is_integer(dtype), "an index must be an integer, not {}", name(dtype));
  if (bytes_of(dtype) == 8 || dtype == DType::U32) {
    index = apply(graph, Fn::Min, {index, splat_like(graph, index, INT32_MAX)});
    index = apply(graph, Fn::Max, {index, splat_like(graph, index, INT32_MIN)});
  }
  return convert(graph, index, DType::S32);
}

/// An index map from slices into a tensor, with the operands that feed it.
struct Placement {
  Shape slices;
  Shape tensor;
  Shape window = Shape(tensor.size(), 1);
  IndexMap map{Coordinates(tensor.size())};
  Values indices;

  void run_along(int64_t dim, int64_t slice_dim) {
    require(slices[slice_dim] <= tensor[dim], "a slice is larger than its tensor");
    window[dim] = slices[slice_dim];
    map.coordinates[dim] = Index::axis(static_cast<int>(slice_dim), window[dim]);
  }

  void start_at(int64_t dim, Value index, Outside outside) {
    const Size last = std::max<Size>(tensor[dim] - window[dim], 0);
    if (last >= INT32_MAX) fail(Fault::Unsupported, "cannot index a dimension of 2^31 or more");
    const Range range = outside == Outside::Clamp ? Range{0, last} : Range{-1, last + 1};
    const Index start = Index::variable(static_cast<int>(slices.size() + indices.size()), range);
    map.dynamic.push_back(range);
    map.guard.within(start, last + 1);
    map.coordinates[dim] = map.coordinates[dim] + start;
    indices.push_back(index);
  }
};

Placement place_slice(Graph& graph, Value tensor, const Shape& sizes, const Values& starts) {
  Placement placement{sizes, graph.shape(tensor)};
  require(sizes.size() == placement.tensor.size() && starts.size() == sizes.size(),
          "a dynamic slice needs a start and a size for every dimension");
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    placement.run_along(dim, dim);
    if (sizes[dim] == placement.tensor[dim]) continue;
    placement.start_at(dim, broadcast(graph, as_index(graph, starts[dim]), sizes), Outside::Clamp);
  }
  return placement;
}

Placement place_indexed(Graph& graph, Value tensor, Value indices, const Shape& slices,
                        const Indexing& how, Outside outside) {
  Placement placement{slices, graph.shape(tensor)};
  const int64_t rank = std::ssize(placement.tensor);
  Shape index_shape = graph.shape(indices);
  if (how.vector_dim == std::ssize(index_shape)) index_shape.emplace_back(1);
  const Ints taken_once = concat(how.collapsed_dims, how.batch_dims);
  check_dims(taken_once, rank);
  check_dims(concat(how.indexed_dims, how.batch_dims), rank);
  check_dims(how.window_dims, std::ssize(slices));
  check_dims(concat(how.index_batch_dims, {how.vector_dim}), std::ssize(index_shape));
  const Ints sliced = other_dims(rank, taken_once);
  const Ints listing = other_dims(std::ssize(slices), how.window_dims);
  require(sliced.size() == how.window_dims.size() &&
              pick(slices, listing) ==
                  pick(index_shape, other_dims(std::ssize(index_shape), {how.vector_dim})) &&
              index_shape[how.vector_dim] == std::ssize(how.indexed_dims) &&
              pick(placement.tensor, how.batch_dims) == pick(index_shape, how.index_batch_dims),
          "the dimension numbers do not fit the shapes");

  for (size_t i = 0; i < sliced.size(); ++i) placement.run_along(sliced[i], how.window_dims[i]);
  Coordinates entry = pick(axes_of(slices), listing);
  entry.insert(entry.begin() + how.vector_dim, 0);
  for (size_t i = 0; i < how.batch_dims.size(); ++i) {
    placement.map.coordinates[how.batch_dims[i]] = entry[how.index_batch_dims[i]];
  }
  const Value vectors = reshape(graph, as_index(graph, indices), index_shape);
  for (int64_t i = 0; i < std::ssize(how.indexed_dims); ++i) {
    entry[how.vector_dim] = i;
    placement.start_at(how.indexed_dims[i], view(graph, vectors, slices, {entry}), outside);
  }
  return placement;
}

/// The dimensions of the updates along which two of them may land on one element.
Ints colliding_dims(const Placement& placement, const Indexing& how) {
  Ints dims;
  for (int dim = 0; dim < std::ssize(placement.slices); ++dim) {
    bool tells_apart = false;
    for (int64_t target = 0; target < std::ssize(placement.tensor); ++target) {
      tells_apart |=
          !contains(how.indexed_dims, target) && placement.map.coordinates[target].mentions(dim);
    }
    if (!tells_apart && placement.slices[dim] > 1) dims.push_back(dim);
  }
  return dims;
}

Value add_scatter(Graph& graph, Value target, Value updates, const Placement& placement,
                  const Ints& serial_dims, Graph combine) {
  if (graph.elements(updates) == 0 || graph.elements(target) == 0) return target;
  return graph.add(Scatter{placement.map, serial_dims},
                   concat({target, updates}, placement.indices), {graph.type(target)},
                   {std::move(combine)})[0];
}

}  // namespace

Graph overwriting_region(DType dtype) {
  Graph region;
  region.add_parameter({dtype, {}});
  region.results = {region.add_parameter({dtype, {}})};
  return region;
}

Value dynamic_slice(Graph& graph, Value source, const Values& starts, const Shape& sizes) {
  const Placement placement = place_slice(graph, source, sizes, starts);
  return view(graph, source, sizes, placement.map, std::nullopt, placement.indices);
}

Value dynamic_update_slice(Graph& graph, Value target, Value update, const Values& starts) {
  if (graph.type(target) == graph.type(update)) return update;
  return add_scatter(graph, target, update, place_slice(graph, target, graph.shape(update), starts),
                     {}, overwriting_region(graph.dtype(target)));
}

Value gather(Graph& graph, Value source, Value indices, const Indexing& how, const Shape& result) {
  const Placement placement = place_indexed(graph, source, indices, result, how, Outside::Clamp);
  return view(graph, source, result, placement.map, std::nullopt, placement.indices);
}

Value scatter(Graph& graph, Value target, Value indices, Value updates, const Indexing& how,
              bool unique, Graph combine) {
  const Placement placement =
      place_indexed(graph, target, indices, graph.shape(updates), how, Outside::Skip);
  return add_scatter(graph, target, updates, placement,
                     unique ? Ints{} : colliding_dims(placement, how), std::move(combine));
}

}  // namespace anygpu
