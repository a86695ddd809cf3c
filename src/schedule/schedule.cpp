#include "schedule/schedule.hpp"

#include "base/error.hpp"
#include "schedule/describe.hpp"
#include "schedule/duration.hpp"
#include "schedule/generalize.hpp"
#include "schedule/line_layout.hpp"
#include "schedule/loops/local_loop.hpp"
#include "schedule/parameters.hpp"
#include "schedule/recompute.hpp"
#include "schedule/reduction_layout.hpp"
#include "schedule/reorder.hpp"
#include "schedule/share_kernels.hpp"
#include "schedule/storage.hpp"

namespace anygpu {
namespace {

constexpr size_t kMostKernelsInSmallProgram = 6;
constexpr int64_t kMostPointsInSmallKernel = int64_t{1} << 20;
/// Each size that is passed makes a launch dearer, and a loop pays that in each trip.
constexpr int64_t kMostTripsInSmallProgram = 64;

bool is_long_loop(const Node& node) {
  const auto* loop = node.as<Loop>();
  return loop != nullptr && loop->trips.value_or(0).hint() > kMostTripsInSmallProgram;
}

/// Whether run-time sizes cost the kernel next to nothing: it is small, or it never divides.
bool is_cheap_to_generalize(const Kernel& kernel) {
  if (const auto* work = std::get_if<ProductWork>(&kernel.work)) {
    return (work->b * work->m * work->n * work->k).constant().hint() <= kMostPointsInSmallKernel;
  }
  if (const auto* work = std::get_if<ReduceWork>(&kernel.work)) {
    return (work->results * work->terms).constant().hint() <= kMostPointsInSmallKernel;
  }
  if (std::holds_alternative<LineWork>(kernel.work))
    return kernel.points.hint() <= kMostPointsInSmallKernel;
  const auto* work = std::get_if<MapWork>(&kernel.work);
  return work != nullptr && std::ranges::all_of(work->sections, [](const MapSection& one) {
           return one.count.constant().hint() <= kMostPointsInSmallKernel ||
                  std::ranges::all_of(one.body.steps,
                                      [](const Step& s) { return s.index.stride(0).has_value(); });
         });
}

/// Returns the widest vector that the kernel uses.
int64_t parameterize(Kernel& kernel, const Graph& graph, const Node* leader, bool generic,
                     const DeviceProfile& device, const ScheduleOptions& options) {
  if (auto* work = std::get_if<ReduceWork>(&kernel.work)) {
    work->layout = choose_layout(*work, graph.shape(leader->operands[0]),
                                 std::get<Reduce>(leader->op), generic, device);
    return work->layout.lanes;
  }
  if (auto* work = std::get_if<ProductWork>(&kernel.work)) {
    const ProductSize size{work->b.constant().hint(), work->m.constant().hint(),
                           work->n.constant().hint(), work->k.constant().hint(), work->operands};
    choose_parameters(*work,
                      generic && is_cheap_to_generalize(kernel)
                          ? small_tile(device, size.operands)
                          : options.choose_tile(size, Splitting::Done).tile,
                      device);
    return std::max({work->finish_lanes, work->row_fetch.lanes, work->column_fetch.lanes});
  }
  if (auto* work = std::get_if<RowWork>(&kernel.work)) {
    choose_parameters(*work, device);
    return 1;
  }
  if (std::holds_alternative<LoopWork>(kernel.work)) return 1;
  if (auto* work = std::get_if<LineWork>(&kernel.work)) {
    choose_layout(*work, generic, device);
    return work->lanes;
  }
  if (auto* work = std::get_if<TransformWork>(&kernel.work)) {
    choose_parameters(*work, device);
    return 1;
  }
  if (auto* work = std::get_if<AttentionWork>(&kernel.work)) {
    choose_parameters(*work, device);
    return 1;
  }
  auto& work = std::get<MapWork>(kernel.work);
  choose_parameters(work, generic, device);
  return std::ranges::max(work.sections, {}, &MapSection::lanes).lanes;
}

/// Lets a kernel be cut that a watchdog might end.
void estimate(Kernel& kernel, const Graph& graph, const DeviceProfile& device) {
  for (const auto& [tensor, bytes] : bytes_asked(kernel))
    kernel.bytes += std::ranges::min(bytes, graph.bytes(tensor), {}, &Size::hint);
  kernel.seconds = cautious_seconds(kernel, device);
  kernel.points = points_of(kernel);
  const int64_t pieces = pieces_for(kernel.seconds, device);
  kernel.may_be_cut = pieces > 1;
  if (auto* work = std::get_if<MapWork>(&kernel.work)) {
    const auto is_serial = [&](const MapSection& one) {
      return one.rounds.constant().hint() >= pieces;
    };
    if (std::ranges::any_of(work->sections, is_serial)) work->turns = pieces;
  }
}

Task connect(const Graph& graph, const std::vector<Group>& groups) {
  Task task;
  if (!groups[0].leaders.empty()) task.leader = &graph.nodes()[groups[0].leaders[0]];
  Values seen_twice;
  for (const Group& group : groups) {
    for (const Value read : group.reads)
      add_once(contains(task.reads, read) ? seen_twice : task.reads, read);
  }
  for (const Group& group : groups) {
    const Values in_step = filtered(group.reads, [&](Value read) {
      return !contains(group.scattered_reads, read) && !contains(seen_twice, read);
    });
    for (const Value write : group.writes) {
      task.writes.push_back(write);
      // A scan stores between its barriers, and what is read there too could not be `restrict`.
      task.may_overwrite.push_back(task.leader != nullptr && task.leader->is<Scan>() ? Values()
                                                                                     : in_step);
      task.targets.push_back(graph.producer(write).is<Scatter>() ? graph.producer(write).operands[0]
                                                                 : -1);
    }
  }
  return task;
}

/// A stack is changed in place, as a scatter's target is. The kernel overwrites nothing else.
void connect_stacks(Task& task, const LocalLoop& loop, const Group& group) {
  const Node& node = *task.leader;
  for (const auto& [number, role] : loop.stacks()) add_once(task.writes, node.results[number]);
  task.may_overwrite.assign(task.writes.size(), {});
  task.targets.assign(task.writes.size(), -1);
  for (const auto& [number, role] : loop.stacks()) {
    if (role == Role::FilledStack) continue;
    const int write = position_of(task.writes, node.results[number]);
    const Value target = task.targets[write] = node.operands[number];
    if (std::ranges::count(node.operands, target) == 1 && !contains(group.scattered_reads, target))
      task.may_overwrite[write] = {target};
  }
}

bool has_room_for_arguments(const Kernel& kernel, const Task& task, const DeviceProfile& device) {
  if (kernel.arguments.empty()) return true;
  int64_t bytes = (kPointerBytes + kOffsetBytes) * std::ssize(concat(task.reads, task.writes)) + 8;
  for (const RuntimeArgument& argument : kernel.arguments) {
    const bool is_wide = argument.is_size ? kernel.wide_indices : bytes_of(argument.dtype) == 8;
    bytes = is_wide ? round_up(bytes, 8) + 8 : bytes + 4;
  }
  return bytes <= device.max_argument_bytes;
}

/// The kernel with its sizes as arguments, if its template can take them and the device has room.
std::optional<Kernel> generic_form(Kernel kernel, const Graph& graph, const Task& task,
                                   const DeviceProfile& device, const ScheduleOptions& options) {
  if (kernel.may_be_cut || std::holds_alternative<RowWork>(kernel.work) ||
      std::holds_alternative<LoopWork>(kernel.work) ||
      std::holds_alternative<TransformWork>(kernel.work) ||
      std::holds_alternative<AttentionWork>(kernel.work))
    return std::nullopt;
  generalize(kernel, parameterize(kernel, graph, task.leader, true, device, options));
  return has_room_for_arguments(kernel, task, device) ? std::optional(kernel) : std::nullopt;
}

}  // namespace

std::vector<Task> schedule(const Graph& graph, const Aliases& aliases, const DeviceProfile& device,
                           const ScheduleOptions& options) {
  const std::map<const Node*, LocalLoop> loops = find_local_loops(graph, device);
  FusedOperands fused;
  for (const auto& [node, loop] : loops) fused[node] = loop.fused_operands();
  const std::vector<bool> stored = choose_stored(graph, device, fused);
  const Bundling bundling =
      options.specialization == Specialization::Never ? Bundling::None : Bundling::Any;
  std::vector<Group> groups = form_groups(graph, stored, aliases, device, fused);
  if (options.budget > 0)
    groups = reorder(graph, stored, std::move(groups), aliases, device, fused, options.budget);
  const std::vector<Bundle> bundles =
      recompute(graph, stored, bundle(graph, stored, groups, device, bundling), aliases, device,
                options.budget);
  const bool is_small = options.specialization == Specialization::Automatic &&
                        bundles.size() <= kMostKernelsInSmallProgram;
  std::vector<Task> tasks = mapped(bundles, [&](const Bundle& one) {
    Task task = connect(graph, one.groups);
    const auto loop = loops.find(task.leader);
    if (loop != loops.end()) {
      connect_stacks(task, loop->second, one.groups[0]);
    } else if (task.leader != nullptr && task.leader->is_control()) {
      const bool is_inherited = options.specialization == Specialization::Never ||
                                (is_small && !is_long_loop(*task.leader));
      task.of_regions = is_inherited ? options.specialization : Specialization::Always;
      return task;
    }
    Kernel kernel = loop != loops.end()
                        ? loop->second.describe(graph, *task.leader, stored, task.writes, device)
                        : describe_kernel(graph, stored, one, device);
    estimate(kernel, graph, device);
    if (options.specialization == Specialization::Never ||
        (is_small && is_cheap_to_generalize(kernel))) {
      task.kernel = generic_form(kernel, graph, task, device, options);
    }
    if (!task.kernel) {
      parameterize(kernel, graph, task.leader, false, device, options);
      pass_symbolic_sizes(kernel);
      ensure(has_room_for_arguments(kernel, task, device), "a kernel's sizes fit its arguments");
      task.kernel = std::move(kernel);
    }
    task.kernel->may_be_cut |= !device.is_cpu && !task.kernel->points.is_plain();
    return task;
  });
  std::vector<Task*> launches;
  for (Task& task : tasks) {
    if (task.kernel) launches.push_back(&task);
  }
  share_kernels(mapped(launches, [](Task* task) { return &task->kernel.value(); }),
                [&](size_t i, const Kernel& kernel) {
                  return has_room_for_arguments(kernel, *launches[i], device);
                });
  return tasks;
}

}  // namespace anygpu
