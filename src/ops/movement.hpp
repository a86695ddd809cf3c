#pragma once

// Appends data movement to a graph. Every function here makes views, which cost no kernel.

#include "ir/graph.hpp"

namespace anygpu {

/// The map is written in the variables of `axes_of(shape)`. The fill is a scalar or has the
/// result's shape; without one it is zero.
Value view(Graph& graph, Value source, const Shape& shape, IndexMap map,
           std::optional<Value> fill = std::nullopt, const Values& indices = {});

Value reshape(Graph& graph, Value source, const Shape& shape);
/// Dimension i of the result is dimension `order[i]` of the source.
Value transpose(Graph& graph, Value source, const Ints& order);
/// Dimension i of the source becomes dimension `dims[i]` of the result.
Value broadcast(Graph& graph, Value source, const Shape& shape, const Ints& dims = {});
Value slice(Graph& graph, Value source, const Shape& starts, const Shape& limits,
            const Ints& strides);
Value slice_dim(Graph& graph, Value source, int64_t dim, Size start, Size limit);
Value reverse(Graph& graph, Value source, const Ints& dims);
Value concatenate(Graph& graph, const Values& sources, int64_t dim);

struct Padding {
  Size low = 0;  ///< The edges may be negative.
  Size high = 0;
  int64_t interior = 0;
};
Value pad(Graph& graph, Value source, const std::vector<Padding>& paddings,
          std::optional<Value> fill = std::nullopt);

/// The element that stands at `position` once `size` elements are spread `step` apart. Adds to the
/// guard that there is one.
Index spread_element(const Index& position, Size size, int64_t step, Guard& guard);

/// Whether the node is a view that keeps every element at its row-major position.
bool is_reshape(const Graph& graph, const Node& node);

}  // namespace anygpu
