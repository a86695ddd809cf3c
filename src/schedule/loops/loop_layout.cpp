#include "schedule/loops/loop_layout.hpp"

#include "schedule/duration.hpp"
#include "schedule/reduction_layout.hpp"

namespace anygpu {
namespace {

/// In cycles. These are estimates, and are not fitted to a GPU's times.
constexpr double kBarrier = 80;
constexpr double kWaitForMemory = 300;
constexpr double kBetweenDependentInstructions = 4;
/// That one compute unit gets from the cache.
constexpr double kBytesPerCycle = 32;
/// Of the groups that share a compute unit, so many are taken to wait at the same time.
constexpr double kGroupsThatOverlap = 3;

int64_t count(const Index& size) { return size.constant().hint(); }

int64_t wanted_items(const Stage& stage) {
  if (const auto* map = std::get_if<MapSection>(&stage)) return count(map->count);
  const auto& work = std::get<ReduceWork>(stage);
  return count(work.results) * (work.is_ordered ? 1 : power_below(count(work.terms) / 4));
}

ReductionLayout layout_of(const ReduceWork& work, int64_t items) {
  const int64_t spare = items / std::min(items, power_above(count(work.results)));
  const int64_t sharing = work.is_ordered ? 1 : std::min(spare, power_below(count(work.terms) / 4));
  const bool along_rows = std::ranges::none_of(work.element.steps, [](const Step& step) {
    return (step.is_access() || step.is_local()) && is_contiguous(step, 0);
  });
  return {1, along_rows, items / sharing, sharing};
}

/// Of one group in one trip.
struct Cycles {
  double busy = 0;
  double waiting = 0;

  void add(const Body& body, int64_t turns, int64_t items, const DeviceProfile& device) {
    double bytes = 0;
    for (const Step& step : body.steps) {
      if (step.is_access() && (step.index.mentions(0) || step.index.mentions(1)))
        bytes += static_cast<double>(bytes_of(step.dtype));
    }
    const auto instructions =
        static_cast<double>(turns * (body.cost() + emulated_cost(body, device)));
    if (device.is_cpu) {
      busy += instructions / 2;
      return;
    }
    const double issue = static_cast<double>(items) / static_cast<double>(device.lanes_per_unit);
    busy += instructions * issue + static_cast<double>(turns * items) * bytes / kBytesPerCycle;
    waiting += instructions * std::max(kBetweenDependentInstructions - issue, 0.0) +
               (bytes > 0 ? kWaitForMemory * static_cast<double>(ceil_div(turns, 8)) : 0);
  }
};

Cycles cycles_of(const LoopWork& work, const DeviceProfile& device) {
  Cycles cycles;
  for (const Stage& stage : work.stages) {
    int barriers = 1;
    if (const auto* map = std::get_if<MapSection>(&stage)) {
      cycles.add(map->body, ceil_div(count(map->count), work.items) * count(map->rounds),
                 work.items, device);
    } else {
      const auto& sum = std::get<ReduceWork>(stage);
      const int64_t turns = ceil_div(count(sum.results), sum.layout.result_items);
      const int64_t terms = turns * ceil_div(count(sum.terms), sum.layout.term_items);
      cycles.add(sum.element, terms, work.items, device);
      cycles.add(sum.combine, terms, work.items, device);
      cycles.add(sum.finish, turns, work.items, device);
      barriers += std::countr_zero(static_cast<uint64_t>(sum.layout.term_items));
    }
    if (!device.is_cpu) cycles.waiting += barriers * kBarrier;
  }
  return cycles;
}

}  // namespace

/// Every driver has 32 KiB. On a CPU that is ordinary memory, and one item does all of a group's
/// work.
int64_t room_for_loops(const DeviceProfile& device) {
  return device.is_cpu ? 30 << 10 : device.local_bytes;
}

bool choose_layout(LoopWork& work, const DeviceProfile& device) {
  const int64_t most = power_below(std::min<int64_t>(device.max_group_size, 256));
  const int64_t wanted = power_above(std::ranges::max(mapped(work.stages, wanted_items)));
  work.items = device.is_cpu ? 1 : std::min(wanted, most);
  int64_t bytes = 0;
  for (const auto& [dtype, elements] : work.arrays)
    bytes += round_up(elements * (is_half(dtype) ? 4 : bytes_of(dtype)), 32);
  for (Stage& stage : work.stages) {
    if (auto* reduction = std::get_if<ReduceWork>(&stage)) {
      reduction->layout = layout_of(*reduction, work.items);
      if (reduction->layout.term_items > 1)
        bytes += std::max<int64_t>(work.items, 8) * state_bytes(*reduction);
    }
  }
  const auto [busy, waiting] = cycles_of(work, device);
  const auto waves = static_cast<double>(ceil_div(count(work.groups), device.compute_units));
  work.seconds = (waves * busy + std::max(waves / kGroupsThatOverlap, 1.0) * waiting) *
                 static_cast<double>(work.trips.hint()) / device.cycles_per_second;
  const double safe_trips =
      device.seconds_per_submission * device.cycles_per_second / (4 * (busy + waiting + 1));
  return bytes <= room_for_loops(device) &&
         work.trips <= static_cast<int64_t>(std::min<double>(safe_trips, LoopWork::kMostTrips));
}

}  // namespace anygpu
