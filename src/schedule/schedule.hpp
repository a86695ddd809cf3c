#pragma once

#include "schedule/groups.hpp"
#include "schedule/kernel.hpp"

namespace anygpu {

/// Which kernels take their sizes at run time.
enum class Specialization : uint8_t {
  Automatic,  ///< The small kernels of small programs, where a build would cost more than it saves.
  Always,
  Never,
};

struct ScheduleOptions {
  Specialization specialization = Specialization::Automatic;
  TileChooser choose_tile;
  /// If not 0, launches are reordered and repeated until the temporaries take at most so many
  /// bytes, as far as that can be. Else only where it costs next to no time.
  int64_t budget = 0;
};

/// A kernel, or a loop, branch or host call that the host carries out.
struct Task {
  std::optional<Kernel> kernel;
  const Node* leader = nullptr;  ///< Null for a map.
  Values reads;
  Values writes;
  /// For each write, the reads whose buffers it could overwrite as it goes.
  std::vector<Values> may_overwrite;
  /// For each write, the tensor that a scatter changes into it, or -1.
  Values targets;
  Specialization of_regions = Specialization::Automatic;  ///< Of a loop or branch.
};

/// Fuses a graph into tasks, in the order they run. The tasks point into the graph.
std::vector<Task> schedule(const Graph& graph, const Aliases& aliases, const DeviceProfile& device,
                           const ScheduleOptions& options);

}  // namespace anygpu
