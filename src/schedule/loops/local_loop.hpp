#pragma once

#include "schedule/loops/partition.hpp"

namespace anygpu {

/// A counted loop that is one kernel. Its state stays in local memory, and a barrier takes the
/// place of each launch.
class LocalLoop {
 public:
  /// Nothing if the state does not fit, or if launches would be about as fast.
  static std::optional<LocalLoop> of(const Graph& graph, const Node& loop,
                                     const DeviceProfile& device);

  /// Those that need not be in memory.
  Ints fused_operands() const;
  std::map<int64_t, Role> stacks() const;
  /// `wanted` are the results that it must store.
  Kernel describe(const Graph& graph, const Node& loop, const std::vector<bool>& stored,
                  const Values& wanted, const DeviceProfile& device) const;

 private:
  LocalLoop(TracedTrip trip, Partition partition, LoopWork work)
      : trip_(std::move(trip)), partition_(std::move(partition)), work_(std::move(work)) {}

  void refer_outside(Step& step, const Node& loop) const;
  MapSection loading(const Graph& graph, const std::vector<bool>& stored, Value operand,
                     const Partition::Place& place) const;
  MapSection storing(const Graph& graph, Value result, size_t number) const;

  TracedTrip trip_;
  Partition partition_;
  LoopWork work_;  ///< Without `before` and `after`. Its tensors are still the body's.
};

std::map<const Node*, LocalLoop> find_local_loops(const Graph& graph, const DeviceProfile& device);

}  // namespace anygpu
