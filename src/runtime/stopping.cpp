#include "runtime/stopping.hpp"

#include <limits>
#include <set>

#include "base/lists.hpp"

namespace anygpu {
namespace {

/// By the launches' cautious estimates. Beside loops this long, the copies cost next to nothing.
constexpr double kMostSecondsInLoops = 2;
constexpr double kSecondsPerCommand = 1e-5;
constexpr double kUnbounded = std::numeric_limits<double>::infinity();

struct Effects {
  std::set<int> overwritten;  ///< Of the donated arguments.
  double seconds_in_loops = 0;
};

void add_effects(const Plan& plan, const Command& command, double times, bool is_in_loop,
                 Effects& effects) {
  const auto write = [&](int slot) {
    if (slot < std::ssize(plan.is_donated) && plan.is_donated[slot])
      effects.overwritten.insert(slot);
  };
  const auto spend = [&](double seconds) {
    if (is_in_loop) effects.seconds_in_loops += times * (seconds + kSecondsPerCommand);
  };
  std::visit(Overloaded{[&](const Launch& launch) {
                          std::ranges::for_each(launch.writes, write);
                          spend(launch.cost.seconds);
                        },
                        [&](const Copy& copy) {
                          write(copy.to);
                          spend(0);
                        },
                        [&](const CallHost& call) {
                          std::ranges::for_each(call.results, write);
                          effects.seconds_in_loops = kUnbounded;
                        },
                        [&](const Repeat& loop) {
                          const double trips =
                              times * static_cast<double>(loop.trips.value_or(1).hint());
                          for (const Commands* commands : {&loop.condition, &loop.body}) {
                            for (const Command& inner : *commands)
                              add_effects(plan, inner, trips, true, effects);
                          }
                          for (const Copy& swap : loop.swaps) write(swap.to);
                          if (!loop.trips) effects.seconds_in_loops = kUnbounded;
                        },
                        [&](const Choose& choice) {
                          for (const Commands& branch : choice.branches) {
                            for (const Command& inner : branch)
                              add_effects(plan, inner, times, is_in_loop, effects);
                          }
                        }},
             command.action);
}

}  // namespace

Stopping plan_stopping(const Plan& plan) {
  const std::vector<Effects> effects = mapped(plan.commands, [&](const Command& command) {
    Effects found;
    add_effects(plan, command, 1, false, found);
    return found;
  });
  // From `tail` on, the loops are short.
  size_t tail = effects.size();
  for (double seconds = 0; tail > 0; --tail) {
    seconds += effects[tail - 1].seconds_in_loops;
    if (seconds > kMostSecondsInLoops) break;
  }
  std::set<int> copied;
  for (size_t i = 0; i < tail; ++i)
    copied.insert(effects[i].overwritten.begin(), effects[i].overwritten.end());
  while (tail < effects.size() && std::ranges::includes(copied, effects[tail].overwritten)) ++tail;
  return {{copied.begin(), copied.end()}, tail};
}

}  // namespace anygpu
