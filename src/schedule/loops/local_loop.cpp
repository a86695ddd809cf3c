#include "schedule/loops/local_loop.hpp"

#include "ops/control.hpp"
#include "schedule/describe.hpp"
#include "schedule/loops/loop_layout.hpp"
#include "schedule/tracer.hpp"

namespace anygpu {
namespace {

using Kind = Step::Kind;

/// The estimates are rough, and launches use all of the device.
constexpr double kLeastGain = 1.5;

/// The numbers of groups to try: enough rows of the largest state to occupy each, or all in one.
Shape numbers_of_groups(const Graph& graph, const Node& loop, const std::vector<Role>& roles,
                        int64_t room) {
  std::vector<Type> states;
  for (size_t i = 0; i < roles.size(); ++i) {
    if (roles[i] == Role::State) states.push_back(graph.type(loop.operands[i]));
  }
  if (states.empty()) return {};
  const Type largest =
      std::ranges::max(states, {}, [](const Type& type) { return type.elements().hint(); });
  Shape found;
  for (int64_t rank = std::max<int64_t>(largest.rank() - 1, 1); rank > 0; --rank) {
    Size groups = product(sublist(largest.shape, 0, rank));
    while (largest.elements().hint() / groups.hint() < kFewestPositions &&
           groups.divisor() % 2 == 0)
      groups /= 2;
    if (largest.bytes().hint() / groups.hint() <= room && groups.hint() > 1 &&
        (found.empty() || found.back().hint() != groups.hint()))
      found.push_back(groups);
  }
  if (largest.bytes().hint() <= room) found.emplace_back(1);
  return found;
}

/// A round trip through local memory costs about as much as two operations.
DeviceProfile with_local_memorys_speed(DeviceProfile device) {
  device.seconds_per_launch = 0;
  device.bytes_per_second = 4 * device.operations_per_second();
  return device;
}

/// What all rows share is no cheaper stored, if a group has one row.
DeviceProfile storing_least(DeviceProfile device) {
  device.seconds_per_launch = 1;
  return device;
}

}  // namespace

std::optional<LocalLoop> LocalLoop::of(const Graph& graph, const Node& loop,
                                       const DeviceProfile& device) {
  const Size trips = std::get<Loop>(loop.op).trips.value_or(0);
  if (trips.hint() < 1 || device.avoids(kLocalLoops) ||
      2 * std::ssize(loop.operands) > device.max_kernel_buffers() ||
      std::ranges::any_of(loop.operands, [&](Value v) { return graph.elements(v).hint() == 0; }))
    return std::nullopt;
  const std::optional<std::vector<Role>> roles = roles_in(graph, loop);
  if (!roles) return std::nullopt;
  const Shape candidates = numbers_of_groups(graph, loop, *roles, room_for_loops(device));
  if (candidates.empty()) return std::nullopt;
  for (size_t i = 0; i < roles->size(); ++i) {
    if ((*roles)[i] == Role::Invariant && count_uses(graph, loop.results[i]) > 0)
      return std::nullopt;
  }

  std::optional<LocalLoop> best;
  for (const DeviceProfile& for_storing :
       {with_local_memorys_speed(device), storing_least(device)}) {
    const std::optional<TracedTrip> trip = trace_trip(loop, *roles, device, for_storing);
    for (const Size groups : trip ? candidates : Shape()) {
      std::optional<Partition> dealt = partition(*trip, groups);
      if (!dealt) continue;
      LoopWork work{.arrays = dealt->arrays,
                    .stages = std::move(dealt->stages),
                    .groups = groups,
                    .trips = trips};
      const double bar =
          best ? best->work_.seconds
               : trip->seconds_as_launches * static_cast<double>(trips.hint()) / kLeastGain;
      if (choose_layout(work, device) && work.seconds < bar)
        best = LocalLoop(*trip, std::move(*dealt), std::move(work));
    }
  }
  return best;
}

Ints LocalLoop::fused_operands() const {
  return filtered(sequence(std::ssize(trip_.roles)), [&](int64_t i) {
    return trip_.roles[i] != Role::Invariant && trip_.roles[i] != Role::Stack;
  });
}

std::map<int64_t, Role> LocalLoop::stacks() const {
  std::map<int64_t, Role> found;
  for (const int64_t i : sequence(std::ssize(trip_.roles))) {
    if (trip_.roles[i] == Role::Stack || trip_.roles[i] == Role::FilledStack)
      found[i] = trip_.roles[i];
  }
  return found;
}

/// From the body's tensors to the loop's operands and results.
void LocalLoop::refer_outside(Step& step, const Node& loop) const {
  if (!step.is_access()) return;
  const size_t operand = position_of(trip_.body.parameters(), step.number);
  if (step.kind == Kind::Store) {
    step.number = loop.results[position_of(trip_.body.results, step.number)];
  } else if (operand == loop.operands.size()) {
    step = {Kind::Literal, step.dtype};  // What a stack's element held is of no use.
    step.literal.dtype = step.dtype;
  } else if (trip_.roles[operand] == Role::Counter) {
    step = {Kind::Position, step.dtype, 0, LoopWork::trip()};
  } else {
    step.number = loop.operands[operand];
  }
}

MapSection LocalLoop::loading(const Graph& graph, const std::vector<bool>& stored, Value operand,
                              const Partition::Place& place) const {
  const Index own = Index::axis(0, place.elements);
  const Index position = place.is_split ? partition_.group() * place.elements + own : own;
  Tracer tracer(graph, stored);
  const int value = tracer.read(operand, unflatten(position, graph.shape(operand)));
  tracer.body.add({Kind::LocalStore, graph.dtype(operand), place.array, own, {}, Fn::Add, {value}});
  return {std::move(tracer.body), place.elements};
}

MapSection LocalLoop::storing(const Graph& graph, Value result, size_t number) const {
  const DType dtype = graph.dtype(result);
  Step store{.kind = Kind::Store, .dtype = dtype, .number = result, .operands = {0}};
  const Guard is_first = Guard().below(partition_.group(), 1);
  if (trip_.roles[number] == Role::Counter) {
    store.guard = is_first;
    return {{{{Kind::Position, dtype, 0, LoopWork::trip()}, store}}, 1};
  }
  const Partition::Place& place = partition_.places.at(trip_.body.parameters()[number]);
  const Index own = Index::axis(0, place.elements);
  store.index = place.is_split ? partition_.group() * place.elements + own : own;
  if (!place.is_split) store.guard = is_first;
  return {{{{Kind::LocalLoad, dtype, place.array, own + place.offset}, store}}, place.elements};
}

Kernel LocalLoop::describe(const Graph& graph, const Node& loop, const std::vector<bool>& stored,
                           const Values& wanted, const DeviceProfile& device) const {
  LoopWork work = work_;
  for (Stage& stage : work.stages) {
    for (Body* body : bodies_of(stage)) {
      for (Step& step : body->steps) refer_outside(step, loop);
    }
  }
  for (size_t i = 0; i < trip_.roles.size(); ++i) {
    const bool is_state = trip_.roles[i] == Role::State;
    if (is_state) {
      work.before.push_back(loading(graph, stored, loop.operands[i],
                                    partition_.places.at(trip_.body.parameters()[i])));
    }
    if ((is_state || trip_.roles[i] == Role::Counter) && contains(wanted, loop.results[i]))
      work.after.push_back(storing(graph, loop.results[i], i));
  }
  Kernel kernel{std::move(work), {{DType::S64, work_.trips, true}}, "loop", loop.origin};
  complete(kernel, device);
  return kernel;
}

std::map<const Node*, LocalLoop> find_local_loops(const Graph& graph, const DeviceProfile& device) {
  std::map<const Node*, LocalLoop> found;
  for (const Node& node : graph.nodes()) {
    if (auto loop = node.is<Loop>() ? LocalLoop::of(graph, node, device) : std::nullopt)
      found.emplace(&node, std::move(*loop));
  }
  return found;
}

}  // namespace anygpu
