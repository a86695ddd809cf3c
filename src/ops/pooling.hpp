#pragma once

// Appends sliding windows to a graph, as reductions of views. There is one Window a dimension.

#include "ir/graph.hpp"

namespace anygpu {

Values reduce_windows(Graph& graph, const Values& operands, const Values& starts,
                      const std::vector<Window>& windows, Graph region);

/// For each element of the input, the few windows that reach over it: a view of `pooled` as
/// [windows..., input...], with zero where there is none. Its sum is the gradient of a window's
/// sum.
Value covering_windows(Graph& graph, Value pooled, const std::vector<Window>& windows,
                       const Shape& input);

/// The gradient of max-pooling. In each window `keep(a, b)` decides whether the element chosen so
/// far stays; the window's element of `source` is then combined into that place.
Value select_and_scatter(Graph& graph, Value operand, Value source, Value start,
                         const std::vector<Window>& windows, const Graph& keep, Graph combine);

}  // namespace anygpu
