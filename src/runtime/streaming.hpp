#pragma once

#include <set>

#include "compiler/plan.hpp"

namespace anygpu {

/// When and where a run uploads the arguments that lie on the host.
struct Streaming {
  struct Upload {
    size_t command;  ///< It comes just before this one of the plan's.
    int slot;
    Packing::Location location;
  };
  std::vector<Upload> uploads;  ///< In order.
  Ints arena_bytes;
};

/// An argument among these cannot be streamed.
std::set<int> written_slots(const Plan& plan);

/// An argument stays only while neighbouring commands read it, so few are on the device at once.
Streaming plan_streaming(const Plan& plan, const std::vector<bool>& is_on_host,
                         int64_t arena_limit);

}  // namespace anygpu
