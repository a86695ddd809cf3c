#pragma once

#include "schedule/arenas.hpp"
#include "schedule/bundles.hpp"

namespace anygpu {

/// A graph's launches, as far as they bear on its memory. An *order* lists their numbers. It may
/// list one twice: a launch reads what was last written.
struct Launches {
  struct One {
    Bundle bundle;
    Values reads;  ///< Without those that it writes itself.
    Values writes;
    bool has_effect = false;
  };
  /// One stay of a tensor in memory, from a write to the last read of that.
  struct Stay {
    Value value = 0;
    Ints reads;  ///< Positions in the order.
    Lifetime lifetime;
  };

  Launches(const Graph& graph, std::vector<Bundle> bundles, const Aliases& aliases);

  int64_t add(Bundle bundle);
  std::vector<Stay> stays(const Ints& order) const;
  static Peak peak(const std::vector<Stay>& stays);

  std::vector<One> all;
  /// By value. 0 for what is no temporary, or ends up as a result.
  Ints bytes;
  /// By value: the launch that writes over it if nothing reads it later, or -1.
  Ints overwriter;
};

}  // namespace anygpu
