#pragma once

#include "schedule/groups.hpp"

namespace anygpu {

/// Groups that share one launch: a group alone, maps, or stages over rows.
struct Bundle {
  std::vector<Group> groups;
  /// If not 0, the groups depend on each other, but only within each of so many rows.
  Size rows = 0;
  /// For each map, its section. An item takes one position through a section's maps in turn.
  Ints sections{0};
};

/// What shares a launch depends on sizes, so kernels that must serve all sizes are not bundled.
enum class Bundling : uint8_t { Any, None };

/// Joins neighbouring groups. Short maps go together if they are independent, as an optimizer's
/// are, or depend on each other position by position, as a recurrent cell and the keeping of its
/// results do. So does a reduction of rows with what follows it row by row, as in a softmax.
std::vector<Bundle> bundle(const Graph& graph, const std::vector<bool>& stored,
                           const std::vector<Group>& groups, const DeviceProfile& device,
                           Bundling bundling);

}  // namespace anygpu
