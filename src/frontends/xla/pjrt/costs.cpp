#include "frontends/xla/pjrt/costs.hpp"

#include "ir/contraction.hpp"

namespace anygpu::pjrt {
namespace {

/// The terms of each sum. The zeros of a dilated input are none.
double terms(const Convolution& op, const Shape& filter) {
  auto count = static_cast<double>(filter[op.filter_layout[1]]);
  for (const Window& window : op.windows)
    count *= static_cast<double>(window.size) / static_cast<double>(window.input_dilation);
  return count;
}

double count_flops(const Graph& graph, const Node& node) {
  const auto elements = [&](Value value) { return static_cast<double>(graph.elements(value)); };
  if (node.is<Elementwise>()) return elements(node.results[0]);
  if (const auto* op = node.as<Contraction>()) {
    const int64_t depth = matrix_form(graph, *op, node.operands).k.size();
    return 2 * elements(node.results[0]) * static_cast<double>(depth);
  }
  if (const auto* op = node.as<Convolution>())
    return 2 * elements(node.results[0]) * terms(*op, graph.shape(node.operands[1]));
  double inner = 0;
  for (const Graph& region : node.regions) {
    const double flops = pjrt::count_flops(region);
    inner = node.is<Branch>() ? std::max(inner, flops) : inner + flops;
  }
  if (node.is<Reduce, Scan>()) return inner * elements(node.operands[0]);
  return node.is<Scatter>() ? inner * elements(node.operands[1]) : inner;
}

double bytes_accessed(const Plan& plan, const Commands& commands) {
  const Overloaded of_action{
      [](const Launch& launch) { return static_cast<double>(launch.cost.bytes); },
      [&](const Copy& copy) { return 2 * static_cast<double>(plan.slots[copy.from].type.bytes()); },
      [](const CallHost& /*call*/) { return 0.0; },
      [&](const Repeat& loop) {
        return bytes_accessed(plan, loop.condition) + bytes_accessed(plan, loop.body);
      },
      [&](const Choose& choice) {
        return std::ranges::max(mapped(
            choice.branches, [&](const Commands& one) { return bytes_accessed(plan, one); }));
      }};
  double bytes = 0;
  for (const Command& command : commands) bytes += std::visit(of_action, command.action);
  return bytes;
}

}  // namespace

double count_flops(const Graph& graph) {
  double flops = 0;
  for (const Node& node : graph.nodes()) flops += count_flops(graph, node);
  return flops;
}

double bytes_accessed(const Plan& plan) { return bytes_accessed(plan, plan.commands); }

abi::Footprint footprint(const LoadedPlan& loaded) {
  const Plan& plan = loaded.plan;
  abi::Footprint bytes{.temp_size_in_bytes = plan.temporary_bytes()};
  for (const BuiltKernelPtr& kernel : loaded.kernels)
    bytes.generated_code_size_in_bytes += kernel->source_bytes;
  for (const int number : plan.results) {
    const Slot& slot = plan.slots[number];
    bytes.output_size_in_bytes += slot.type.bytes();
    if (slot.kind == Slot::Kind::Argument) bytes.alias_size_in_bytes += slot.type.bytes();
  }
  for (const Slot& slot : plan.slots) {
    if (slot.kind == Slot::Kind::Argument) bytes.argument_size_in_bytes += slot.type.bytes();
    if (slot.kind != Slot::Kind::Temporary && slot.kind != Slot::Kind::Number)
      bytes.peak_memory_in_bytes += slot.type.bytes();
  }
  bytes.total_size_in_bytes = bytes.peak_memory_in_bytes += bytes.temp_size_in_bytes;
  return bytes;
}

}  // namespace anygpu::pjrt
