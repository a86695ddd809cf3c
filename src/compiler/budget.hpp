#pragma once

#include "compiler/plan.hpp"
#include "compiler/strategy.hpp"

namespace anygpu {

/// The memory that a run may take beside its arguments, after the plan `tried` found too little.
class Budget {
 public:
  Budget(const Plan& tried, int64_t free, const DeviceProfile& device);

  /// What the temporaries aim at. Near amounts of free memory give the same, so that a second start
  /// finds its plan on disk.
  int64_t bytes() const;

  using Compiler = std::function<Plan(const Strategy&)>;
  struct Choice {
    Strategy strategy;
    Plan plan;
  };
  /// Tries ever thriftier variants of the strategy, and takes the fastest that fits. If none does,
  /// or weights stream anyway, it counts on the room that streaming more would make: each slice
  /// would have them sent again. Nothing if no variant can help.
  std::optional<Choice> choose(const Strategy& fastest, bool is_streaming,
                               const Compiler& compile) const;

 private:
  /// The fastest whose temporaries fit, or else the smallest.
  std::optional<Choice> search(const Strategy& fastest, int64_t room,
                               const Compiler& compile) const;
  int64_t temporaries_of(const Plan& plan) const;

  const Plan& tried_;
  const DeviceProfile& device_;
  int64_t room_;  ///< For temporaries.
};

/// Where memory is not short. Winograd's transforms are several times as large as the pictures, so
/// a graph with large ones is worth planning in slices too.
std::optional<Slicing> slicing_to_try(const Graph& graph);

/// Whether the plan needs much less memory than the other, and next to no more time.
bool saves_for_nothing(const Plan& plan, const Plan& other, const DeviceProfile& device);

}  // namespace anygpu
