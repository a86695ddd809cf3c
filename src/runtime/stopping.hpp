#pragma once

#include "compiler/plan.hpp"

namespace anygpu {

/// How a run of a plan can be stopped with all its arguments intact. A donated argument that is
/// overwritten before a long loop or a call to the host has ended is copied first. Once any other
/// has been overwritten, little waiting is left, and the run is finished.
struct Stopping {
  std::vector<int> copied;  ///< Arguments.
  /// The first of the plan's commands that overwrites a donated argument that was not copied.
  size_t point_of_no_return = SIZE_MAX;
};

Stopping plan_stopping(const Plan& plan);

}  // namespace anygpu
