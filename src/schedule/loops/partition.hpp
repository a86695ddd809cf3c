#pragma once

#include <map>

#include "schedule/loops/trip.hpp"

namespace anygpu {

/// How the tensors of a loop's body are dealt out to groups.
struct Partition {
  /// Where a tensor lies in local memory.
  struct Place {
    int array = 0;
    int64_t elements = 0;   ///< In one group.
    bool is_split = false;  ///< If not, each group has all of it.
    Index offset;           ///< A state and its next value may trade halves of the array.
  };

  Size groups;
  std::map<Value, Place> places;
  std::vector<LoopWork::Array> arrays;
  /// Their positions are those of one group. What has no place is still accessed as a tensor.
  std::vector<Stage> stages;

  Index group() const { return Index::axis(LoopWork::kGroup, groups); }
};

/// Gives each group an equal run of each tensor's elements. A tensor that some group needs more of
/// is kept whole, and computed by all. Nothing if a group's share would have a symbolic size.
std::optional<Partition> partition(const TracedTrip& trip, Size groups);

}  // namespace anygpu
