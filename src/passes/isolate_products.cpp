#include "ir/contraction.hpp"
#include "passes/passes.hpp"

namespace anygpu {
namespace {

/// Copies the views and conversions behind a value. All else becomes a parameter.
Value copy_access(const Graph& graph, Value value, Graph& alone) {
  const Node& node = graph.producer(value);
  const auto* view = node.as<View>();
  const bool is_plain =
      view != nullptr && view->map.dynamic.empty() && graph.splat_value(node.operands[1]);
  if (!node.is<Splat>() && !is_widening(graph, node) && !is_plain)
    return alone.add_parameter(graph.type(value));
  const Values operands =
      mapped(node.operands, [&](Value v) { return copy_access(graph, v, alone); });
  // Any fill but zero could make the sums inexact.
  if (node.is<Splat>()) return alone.add(Splat{{graph.dtype(value), 0}}, {}, graph.type(value));
  return alone.add(node.op, operands, graph.type(value));
}

void collect(const Graph& graph, int64_t repeats, std::map<ProductSize, IsolatedProduct>& found) {
  for (const Node& node : graph.nodes()) {
    const auto* loop = node.as<Loop>();
    for (const Graph& region : node.regions) {
      collect(
          region,
          repeats * std::min<int64_t>(loop != nullptr ? loop->trips.value_or(1).hint() : 1, 1000),
          found);
    }
    const auto* op = node.as<Contraction>();
    if (op == nullptr) continue;
    const MatrixForm form = matrix_form(graph, *op, node.operands);
    IsolatedProduct& product = found[size_of(graph, form)];
    product.count += repeats;
    if (!product.graph.results.empty()) continue;
    const Values operands =
        mapped(node.operands, [&](Value v) { return copy_access(graph, v, product.graph); });
    product.graph.results = {product.graph.add(*op, operands, graph.type(node.results[0]))};
  }
}

}  // namespace

std::map<ProductSize, IsolatedProduct> isolate_products(const Graph& graph) {
  std::map<ProductSize, IsolatedProduct> found;
  collect(graph, 1, found);
  return found;
}

}  // namespace anygpu
