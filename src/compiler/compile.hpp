#pragma once

#include "compiler/plan.hpp"
#include "compiler/strategy.hpp"

namespace anygpu {

/// What a front end hands to the compiler.
struct Program {
  std::string name;
  Graph graph;
  Aliases aliases;  ///< Empty if nothing is donated.
  int fixed = 0;    ///< So many of the first parameters are the same in every run, as weights are.
  int scalars = 0;  ///< So many of the last parameters are numbers that the host hands in.
  bool is_quiet = false;  ///< It is none of the user's, so ANYGPU_DEBUG does not show it.
};

/// Needs no device, only its profile.
Plan compile(const Program& program, const DeviceProfile& device, const Strategy& strategy = {});

}  // namespace anygpu
