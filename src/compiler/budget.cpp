#include "compiler/budget.hpp"

namespace anygpu {
namespace {

/// A plan that fits, and is slower than the one that did not by no more, ends the search.
constexpr double kGoodEnough = 1.25;
constexpr double kUnnoticed = 1.05;
constexpr int64_t kLeastTransformToSlice = int64_t{384} << 20;

int64_t aim_for(int64_t room) {
  // Arenas have gaps.
  const int64_t usable = std::max<int64_t>(room, 0) / 8 * 7;
  const int64_t grain = power_below(usable / 8);
  return usable / grain * grain;
}

std::vector<Strategy> variants_of(const Strategy& fastest, int64_t aim) {
  const Strategy lean = fastest.for_less_memory();
  const auto within = [&](Strategy strategy, int64_t eighths, int64_t pieces) {
    strategy.budget = aim / 8 * eighths;
    if (pieces > 0) strategy.slicing = {2 * aim / pieces, aim / pieces};
    return strategy;
  };
  return {within(fastest, 8, 8), within(lean, 8, 0), within(fastest, 8, 32), within(lean, 7, 16),
          within(lean, 6, 64)};
}

double seconds_of(const Commands& commands, const DeviceProfile& device) {
  double seconds = 0;
  for (const Command& command : commands) {
    seconds += device.seconds_per_launch;
    if (const auto* launch = std::get_if<Launch>(&command.action)) seconds += launch->cost.seconds;
    if (const auto* loop = std::get_if<Repeat>(&command.action))
      seconds += static_cast<double>(loop->trips.value_or(1)) * seconds_of(loop->body, device);
  }
  return seconds;
}

}  // namespace

Budget::Budget(const Plan& tried, int64_t free, const DeviceProfile& device)
    : tried_(tried),
      device_(device),
      // The allocator rounds up. If there seemed to be room, it is the driver that has less.
      room_(std::min((free - tried.result_bytes()) / 17 * 16, temporaries_of(tried) - 1)) {}

int64_t Budget::bytes() const { return aim_for(room_); }

/// No memory is enough for a plan with a tensor that no allocation holds.
int64_t Budget::temporaries_of(const Plan& plan) const {
  return plan.largest().bytes() > device_.max_allocation_bytes ? INT64_MAX : plan.temporary_bytes();
}

std::optional<Budget::Choice> Budget::choose(const Strategy& fastest, bool is_streaming,
                                             const Compiler& compile) const {
  if (tried_.result_bytes() > device_.memory_bytes) return std::nullopt;
  const int64_t with_streaming = device_.memory_bytes / 4;
  if (!is_streaming && room_ < with_streaming && room_ >= device_.memory_bytes / 32) {
    std::optional<Choice> choice = search(fastest, room_, compile);
    if (choice && temporaries_of(choice->plan) <= room_) return choice;
  }
  return search(fastest, std::max(room_, with_streaming), compile);
}

std::optional<Budget::Choice> Budget::search(const Strategy& fastest, int64_t room,
                                             const Compiler& compile) const {
  const int64_t too_much = temporaries_of(tried_);
  const double good_enough = kGoodEnough * seconds_of(tried_.commands, device_);
  std::optional<Choice> best;
  std::optional<double> best_seconds;  // If it fits.
  int64_t to_beat = std::min(too_much, device_.memory_bytes - tried_.result_bytes());
  for (const Strategy& strategy : too_much <= room ? std::vector{fastest.for_less_memory()}
                                                   : variants_of(fastest, aim_for(room))) {
    // It may be the prepared weights that found no room.
    if (tried_.preparation && strategy.favour == Favour::Speed) continue;
    Plan plan = compile(strategy);
    const int64_t bytes = temporaries_of(plan);
    const double seconds = seconds_of(plan.commands, device_);
    if (bytes <= room && bytes < too_much) {
      if (best_seconds && seconds >= *best_seconds) continue;
      best_seconds = seconds;
    } else if (best_seconds || bytes >= to_beat) {
      continue;
    }
    to_beat = bytes / 8 * 7;
    best = {strategy, std::move(plan)};
    if (best_seconds && seconds <= good_enough) break;
  }
  return best;
}

std::optional<Slicing> slicing_to_try(const Graph& graph) {
  int64_t largest = 0;
  for (const Node& node : graph.nodes()) {
    if (node.is<Transform>()) largest = std::max<int64_t>(largest, graph.bytes(node.results[0]));
  }
  if (largest < kLeastTransformToSlice) return std::nullopt;
  return Slicing{largest / 3, largest / 6};
}

bool saves_for_nothing(const Plan& plan, const Plan& other, const DeviceProfile& device) {
  return plan.temporary_bytes() <= other.temporary_bytes() / 3 * 2 &&
         seconds_of(plan.commands, device) <= kUnnoticed * seconds_of(other.commands, device);
}

}  // namespace anygpu
