#include "runtime/stand_in.hpp"

#include <limits>

#include "base/log.hpp"

namespace anygpu {
namespace {

/// Below these, a second compile does not pay.
constexpr size_t kFewestKernels = 48;
constexpr double kLongestSecondsToWait = 4;
constexpr double kMostShareOfWait = 0.7;

/// A run cannot change its plan half-way, and a loop may be all of a training.
double seconds_of_a_run(const Plan& plan) {
  double seconds = 0;
  for (const Command& command : plan.commands) {
    if (const auto* launch = std::get_if<Launch>(&command.action)) {
      seconds += launch->cost.seconds;
    } else if (!std::holds_alternative<Copy>(command.action)) {
      return std::numeric_limits<double>::infinity();
    }
  }
  return seconds;
}

}  // namespace

std::optional<Plan> stand_in_for(const Plan& plan, const Program& program, const Strategy& strategy,
                                 const DeviceProfile& profile, Device& device) {
  // On a CPU, builds in the background would take the cores that run the kernels.
  if (device.tuner().mode() != Tuning::Automatic || profile.is_cpu ||
      plan.kernels.size() < kFewestKernels)
    return std::nullopt;
  const double wait = device.library().seconds_to_build(plan.kernels);
  if (wait < kLongestSecondsToWait || seconds_of_a_run(plan) > wait) return std::nullopt;
  Plan generic = device.plans().plan_for(program, profile, strategy.for_dynamic_shapes());
  const bool fits = generic.temporary_bytes() <= plan.temporary_bytes() ||
                    device.allocator().is_plentiful(generic.temporary_bytes());
  const double generic_wait = device.library().seconds_to_build(generic.kernels);
  if (debugging("builds"))
    say(text("{}: {} kernels of its own would take {:.1f} s to build, {} generic ones {:.1f} s",
             program.name, plan.kernels.size(), wait, generic.kernels.size(), generic_wait));
  if (!fits || generic_wait > kMostShareOfWait * wait) return std::nullopt;
  return generic;
}

}  // namespace anygpu
