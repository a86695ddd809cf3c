#pragma once

#include "compiler/plan.hpp"
#include "compiler/strategy.hpp"

namespace anygpu {

class Binding;
class Symbols;

/// What a front end hands to the compiler.
struct Program {
  std::string name;
  Graph graph;
  Aliases aliases;  ///< Empty if nothing is donated.
  int fixed = 0;    ///< So many of the first parameters are the same in every run, as weights are.
  int scalars = 0;  ///< So many of the last parameters are numbers that the host hands in.
  bool is_quiet = false;       ///< It is none of the user's, so ANYGPU_DEBUG does not show it.
  Symbols* symbols = nullptr;  ///< Those of its sizes, if they are not all plain.

  static auto fields(auto& self) {
    auto& [name, graph, aliases, fixed, scalars, is_quiet, symbols] = self;
    return std::tie(name, graph, aliases, fixed, scalars, is_quiet);
  }
};

/// Needs no device, only its profile. The plan of a symbolic program runs once it is bound.
Plan compile(const Program& program, const DeviceProfile& device, const Strategy& strategy = {});

/// The plan of a symbolic program, with numbers for its sizes and its memory laid out.
Plan bound(Plan plan, const Binding& binding, const DeviceProfile& device);

}  // namespace anygpu
