#include "ops/build.hpp"
#include "ops/control.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "schedule/storage.hpp"

namespace anygpu {
namespace {

constexpr int64_t kTripsPerLook = 8;
/// A wait costs about as much as so many launches.
constexpr int64_t kLaunchesPerWait = 4;

bool is_short(const Draft& loop, const DeviceProfile& device) {
  int64_t launches = 0;
  double bytes = 0;
  for (const Graph& region : loop.regions) {
    for (const Node& node : region.nodes()) {
      if (node.is_control()) return false;
      if (node.is<Parameter, Constant>() || !is_pointwise(node))
        bytes += static_cast<double>(region.bytes(node.results[0]).hint());
      if (node.is<Parameter, Constant>() || is_pointwise(node)) continue;
      ++launches;
      for (const Value operand : node.operands)
        bytes += static_cast<double>(region.bytes(operand).hint());
    }
  }
  return launches <= kLaunchesPerWait &&
         bytes / device.bytes_per_second < kLaunchesPerWait * device.seconds_per_launch;
}

/// A trip that changes nothing once the condition has failed.
Values guarded_trip(Graph& graph, const Draft& loop, const Values& state) {
  const Value goes_on = inline_call(graph, loop.regions[0], state)[0];
  Values next = inline_call(graph, loop.regions[1], state);
  for (size_t i = 0; i < next.size(); ++i) {
    if (next[i] == state[i]) continue;
    const Value everywhere = broadcast(graph, goes_on, graph.shape(state[i]));
    next[i] = apply(graph, Fn::Select, {everywhere, next[i], state[i]});
  }
  return next;
}

}  // namespace

Graph batch_trips(Graph graph, const DeviceProfile& device) {
  // A CPU's driver is waited for at next to no cost.
  if (device.is_cpu || std::ranges::none_of(graph.nodes(), &Node::is<Loop, Branch>)) return graph;
  graph = rewrite(std::move(graph), [&](Graph& out, const Draft& draft) -> std::optional<Values> {
    const auto* loop = draft.as<Loop>();
    if (loop == nullptr || loop->trips || !is_short(draft, device)) return std::nullopt;
    Graph body;
    const Values state =
        mapped(draft.types, [&](const Type& type) { return body.add_parameter(type); });
    body.results = counted_loop(body, kTripsPerLook, state,
                                [&](Graph& trip, Value /*counter*/, const Values& now) {
                                  return guarded_trip(trip, draft, now);
                                });
    for (size_t i = 0; i < state.size(); ++i) {
      const Graph& given = draft.regions[1];
      if (given.results[i] == given.parameters()[i]) body.results[i] = state[i];
    }
    return out.add(*loop, draft.operands, draft.types, {draft.regions[0], std::move(body)});
  });
  return analyze_loops(std::move(graph));
}

}  // namespace anygpu
