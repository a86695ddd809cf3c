#include "schedule/schedule.hpp"

#include "schedule/describe.hpp"
#include "schedule/generalize.hpp"
#include "schedule/parameters.hpp"
#include "schedule/reduction_layout.hpp"
#include "schedule/storage.hpp"

namespace anygpu {
namespace {

constexpr size_t kMostSections = 16;
constexpr size_t kMostKernelsInSmallProgram = 6;
constexpr int64_t kMostPointsInSmallKernel = int64_t{1} << 20;

using Bundle = std::vector<Group>;

int64_t tensor_count(const Group& group) {
  return std::ssize(group.reads) + std::ssize(group.writes);
}

/// Puts neighbouring maps that are independent, and short beside a launch, into one kernel: an
/// optimizer has one for each variable.
std::vector<Bundle> bundle(const std::vector<Group>& groups, const DeviceProfile& device) {
  const auto is_short_map = [&](const Group& group) {
    const auto bytes = static_cast<double>(4 * group.elements * tensor_count(group));
    return group.leaders.empty() && bytes < 4 * device.seconds_per_launch * device.bytes_per_second;
  };
  std::vector<Bundle> bundles;
  int first = 0;
  int64_t tensors = 0;
  for (int position = 0; position < std::ssize(groups); ++position) {
    const Group& group = groups[position];
    if (group.writes.empty()) continue;
    const bool joins = !bundles.empty() && bundles.back().size() < kMostSections &&
                       is_short_map(bundles.back().front()) && is_short_map(group) &&
                       tensors + tensor_count(group) <= device.max_kernel_buffers() &&
                       std::ranges::all_of(group.predecessors, [&](int p) { return p < first; });
    if (!joins) {
      bundles.emplace_back();
      first = position;
      tensors = 0;
    }
    bundles.back().push_back(group);
    tensors += tensor_count(group);
  }
  return bundles;
}

/// Whether run-time sizes cost the kernel next to nothing: it is small, or it never divides.
bool is_cheap_to_generalize(Kernel& kernel) {
  if (const auto* work = std::get_if<ProductWork>(&kernel.work)) {
    return (work->b * work->m * work->n * work->k).constant() <= kMostPointsInSmallKernel;
  }
  if (const auto* work = std::get_if<ReduceWork>(&kernel.work)) {
    return (work->results * work->terms).constant() <= kMostPointsInSmallKernel;
  }
  return std::ranges::all_of(std::get<MapWork>(kernel.work).sections, [](const MapSection& one) {
    return one.count.constant() <= kMostPointsInSmallKernel ||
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
    const ProductSize size{work->b.constant(), work->m.constant(), work->n.constant(),
                           work->k.constant()};
    choose_parameters(
        *work, generic ? small_tile(device) : options.choose_tile(size, Splitting::Done).tile,
        device);
    return std::max({work->finish_lanes, work->row_fetch.lanes, work->column_fetch.lanes});
  }
  auto& work = std::get<MapWork>(kernel.work);
  choose_parameters(work, generic, device);
  return std::ranges::max(work.sections, {}, &MapSection::lanes).lanes;
}

Task connect(const Graph& graph, const Bundle& groups) {
  Task task;
  if (!groups[0].leaders.empty()) task.leader = &graph.nodes()[groups[0].leaders[0]];
  Values seen_twice;
  for (const Group& group : groups) {
    for (const Value read : group.reads)
      add_once(contains(task.reads, read) ? seen_twice : task.reads, read);
  }
  for (const Group& group : groups) {
    const Values in_step = those(group.reads, [&](Value read) {
      return !contains(group.scattered_reads, read) && !contains(seen_twice, read);
    });
    for (const Value write : group.writes) {
      task.writes.push_back(write);
      task.may_overwrite.push_back(in_step);
    }
  }
  return task;
}

}  // namespace

std::vector<Task> schedule(const Graph& graph, const Aliases& aliases, const DeviceProfile& device,
                           const ScheduleOptions& options) {
  const std::vector<bool> stored = choose_stored(graph, device);
  const std::vector<Bundle> bundles = bundle(form_groups(graph, stored, aliases, device), device);
  return each(bundles, [&](const Bundle& groups) {
    Task task = connect(graph, groups);
    if (task.leader != nullptr && task.leader->is<Loop, Branch>()) return task;
    const Kernel described = describe_kernel(graph, stored, groups, device);
    Kernel kernel = described;
    if (options.specialization == Specialization::Never ||
        (options.specialization == Specialization::Automatic &&
         bundles.size() <= kMostKernelsInSmallProgram && is_cheap_to_generalize(kernel))) {
      generalize(kernel, parameterize(kernel, graph, task.leader, true, device, options));
      const int64_t bytes = 12 * std::ssize(concat(task.reads, task.writes)) +
                            (kernel.wide_indices ? 8 : 4) * (std::ssize(kernel.arguments) + 1);
      if (bytes <= device.max_argument_bytes) {
        task.kernel = std::move(kernel);
        return task;
      }
      kernel = described;
    }
    parameterize(kernel, graph, task.leader, false, device, options);
    task.kernel = std::move(kernel);
    return task;
  });
}

}  // namespace anygpu
