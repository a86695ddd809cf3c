#include "ops/build.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {
namespace {

/// A wait costs so many launches, and one more for each result: the device runs dry while the host
/// hands those on.
constexpr double kLaunchesPerWait = 4;

bool is_worth_flattening(const Graph& graph, const Draft& branch, const DeviceProfile& device) {
  double operations = 0;
  for (const Graph& region : branch.regions) {
    for (const Node& node : region.nodes()) {
      if (!node.is<Parameter, Constant, Splat, Iota, View, Elementwise>()) return false;
      if (const auto* op = node.as<Elementwise>())
        operations += static_cast<double>(region.elements(node.results[0]).hint()) * cost(op->fn);
    }
  }
  double bytes = 0;
  for (const Type& type : concat(graph.types(branch.operands), branch.types))
    bytes += static_cast<double>(type.bytes().hint());
  return std::max(operations / device.operations_per_second(), bytes / device.bytes_per_second) <
         (kLaunchesPerWait + static_cast<double>(branch.types.size())) * device.seconds_per_launch;
}

Values select_among_regions(Graph& graph, const Draft& branch) {
  const Value selector = branch.operands[0];
  const Values arguments = sublist(branch.operands, 1);
  Values results = inline_call(graph, branch.regions.back(), arguments);
  for (size_t number = 0; number + 1 < branch.regions.size(); ++number) {
    const Value is_named =
        apply(graph, Fn::Eq, {selector, splat_like(graph, selector, static_cast<double>(number))});
    const Values own = inline_call(graph, branch.regions[number], arguments);
    for (size_t i = 0; i < own.size(); ++i) {
      if (own[i] == results[i]) continue;
      const Value everywhere = broadcast(graph, is_named, graph.shape(own[i]));
      results[i] = apply(graph, Fn::Select, {everywhere, own[i], results[i]});
    }
  }
  return results;
}

}  // namespace

Graph flatten_branches(Graph graph, const DeviceProfile& device) {
  return rewrite(std::move(graph), [&](Graph& out, const Draft& draft) -> std::optional<Values> {
    if (!draft.is<Branch>() || !is_worth_flattening(out, draft, device)) return std::nullopt;
    return select_among_regions(out, draft);
  });
}

}  // namespace anygpu
