#include "ir/printer.hpp"

#include "base/text.hpp"

namespace anygpu {
namespace {

std::string show_window(const Window& window) {
  std::string shown = text("{}", window.size);
  if (window.stride != 1) shown += text(" stride {}", window.stride);
  if (window.pad_low != 0 || window.pad_high != 0) {
    shown += text(" pad {}:{}", window.pad_low, window.pad_high);
  }
  if (window.input_dilation != 1) shown += text(" input_dilation {}", window.input_dilation);
  if (window.dilation != 1) shown += text(" dilation {}", window.dilation);
  return shown;
}

std::string show_labels(const Ints& labels) {
  return join(labels, "", [](int64_t label) {
    return label < 26 ? std::string(1, static_cast<char>('a' + label)) : text("({})", label);
  });
}

std::string show_attributes(const Op& any) {
  return std::visit(
      Overloaded{
          [](const Iota& op) { return " " + show(op.value); },
          [](const View& op) { return " " + show(op.map); },
          [](const Scatter& op) { return " " + show(op.map); },
          [](const Transform& op) { return " into " + show(op.placement); },
          [](const FlashAttention& op) { return std::string(op.is_softmax ? " softmax" : ""); },
          [](const Reduce& op) { return text(" over [{}]", join(op.dims, ",")); },
          [](const Scan& op) {
            return op.block > 0 ? text(" in blocks of {}", op.block) : std::string();
          },
          [](const Fourier& op) { return " by " + join(op.radices, " x "); },
          [](const Contraction& op) {
            return text(" {},{}->{}{}", show_labels(op.lhs), show_labels(op.rhs),
                        show_labels(op.result),
                        op.counted.always() ? "" : " if " + show(op.counted));
          },
          [](const Convolution& op) {
            return text(" layouts {},{}->{} windows [{}] groups {}:{}", join(op.input_layout, ""),
                        join(op.filter_layout, ""), join(op.result_layout, ""),
                        join(op.windows, ", ", show_window), op.feature_groups, op.batch_groups);
          },
          [](const UserKernel& op) { return " " + op.name; },
          [](const Loop& op) { return op.trips ? text(" {} times", *op.trips) : std::string(); },
          [](const auto& /*op*/) { return std::string(); }},
      any);
}

std::string show_indented(const Graph& graph, const std::string& indent) {
  const auto list = [&](const Values& values) {
    return join(values, ", ", [&](Value value) {
      const auto splat = graph.splat_value(value);
      return splat ? show(*splat) : text("%{}", value);
    });
  };
  std::string shown;
  for (const Node& node : graph.nodes()) {
    if (node.is<Splat>()) continue;
    Values operands = node.operands;
    const auto* view = node.as<View>();
    if (view != nullptr && view->map.guard.always()) operands.erase(operands.begin() + 1);
    shown += text("{}{} = {}({}){} : {}\n", indent, list(node.results), name(node.op),
                  list(operands), show_attributes(node.op),
                  join(node.results, ", ", [&](Value value) { return show(graph.type(value)); }));
    for (const Graph& region : node.regions) shown += show_indented(region, indent + "  | ");
  }
  return shown + text("{}return {}\n", indent, list(graph.results));
}

}  // namespace

std::string show(const Graph& graph) { return show_indented(graph, ""); }

}  // namespace anygpu
