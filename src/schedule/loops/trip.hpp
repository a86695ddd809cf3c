#pragma once

#include "schedule/kernel.hpp"
#include "target/device_profile.hpp"

namespace anygpu {

/// What a counted loop does with one of its operands.
enum class Role : uint8_t {
  Counter,
  Invariant,
  Stack,        ///< Each trip overwrites a slice, and none reads it.
  FilledStack,  ///< The same, and nothing is left of what it started with.
  State,
};

/// Nothing if the body has an op that a stage cannot compute.
std::optional<std::vector<Role>> roles_in(const Graph& graph, const Node& loop);

/// A loop's body as maps and reductions, one after the other. Their tensors are the body's values.
struct TracedTrip {
  Graph body;
  std::vector<Role> roles;
  std::vector<Stage> stages;
  /// For each operand, whether its next value may take its place as it is written.
  std::vector<bool> is_in_place;
  double seconds_as_launches = 0;
};

/// `for_storing` is the profile by which it is decided what is stored and what is computed again.
std::optional<TracedTrip> trace_trip(const Node& loop, const std::vector<Role>& roles,
                                     const DeviceProfile& device, const DeviceProfile& for_storing);

/// Of the tensors that it writes.
Index& positions_of(Stage& stage);

}  // namespace anygpu
