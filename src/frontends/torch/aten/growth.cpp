#include "frontends/torch/aten/call.hpp"
#include "frontends/torch/aten/lower.hpp"

// A decoder's cache, which `cat` makes one position longer for each token. See lazy::Growth.

namespace anygpu::aten {
namespace {

/// Shorter pieces of a row would waste the cache's lines.
constexpr int64_t kFewestInnerElements = 8;

bool is_whole_and_contiguous(const Layout& layout, const Type& type) {
  const Ints strides = as_ints(strides_of(as_shape(layout.sizes)));
  const Ints dims =
      filtered(sequence(std::ssize(strides)), [&](int64_t dim) { return layout.sizes[dim] != 1; });
  return layout.offset == 0 && layout.offset_number < 0 &&
         pick(layout.strides, dims) == pick(strides, dims) &&
         product(layout.sizes) * bytes_of(type.dtype) == layout.storage_bytes;
}

}  // namespace

Lowered lower_growth(const Description& description, lazy::Recorder& recorder) {
  const Call call(description, recorder);
  const std::vector<Layout>& parts = description.tensors.at("tensors");
  const Layout& result = description.results.at(0);
  const Type type = call.result();
  const auto is_like_result = [&](const Layout& part) {
    return part.dtype == result.dtype && part.sizes.size() == result.sizes.size();
  };
  if (parts.size() != 2 || type.rank() < 3 || result.cell >= 0 ||
      !std::ranges::all_of(parts, is_like_result))
    return {};
  const int64_t dim = call.dim(type.rank());
  const Size outer = product(sublist(type.shape, 0, dim));
  const Size inner = product(sublist(type.shape, dim + 1));
  const Size length = parts[0].sizes[dim];
  if (dim == 0 || parts[1].sizes[dim] != 1 || length < 2 || outer == 0 ||
      inner < kFewestInnerElements || !is_whole_and_contiguous(parts[0], type) ||
      !is_whole_and_contiguous(result, type))
    return {};

  const Layout row{result.dtype, parts[1].sizes, as_ints(strides_of(as_shape(parts[1].sizes))), 0,
                   outer * inner * bytes_of(type.dtype)};
  Lowered lowered = lower({.name = "clone",
                           .tensors = {{"self", {parts[1]}}},
                           .results = {row},
                           .cells = description.cells},
                          recorder);
  const auto add = [&](lazy::Growth growth, const std::vector<int>& operands,
                       const std::vector<Shape>& shapes, const auto& write) {
    lazy::Function function{.name = description.name, .growth = growth};
    Graph& graph = function.graph;
    graph.results = {write(mapped(shapes, [&](const Shape& shape) {
                       return Expr(graph, graph.add_parameter({type.dtype, shape}));
                     })).value()};
    lowered.recipe->steps.push_back({recorder.intern(std::move(function)), operands});
    return description.cells + static_cast<int>(lowered.recipe->steps.size()) - 1;
  };
  const auto turned = [](const Exprs& x) { return x[0].transposed({1, 0, 2}); };
  const int old = add(lazy::Growth::ToRows, {parts[0].cell}, {{outer, length, inner}}, turned);
  const int rows = add(lazy::Growth::Append, {old, description.cells},
                       {{length, outer, inner}, {1, outer, inner}},
                       [](const Exprs& both) { return joined(both, 0); });
  lowered.recipe->results = {{add(lazy::Growth::View, {rows}, {{length + 1, outer, inner}}, turned),
                              result.storage_bytes}};
  return lowered;
}

}  // namespace anygpu::aten
