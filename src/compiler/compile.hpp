#pragma once

#include "compiler/plan.hpp"
#include "passes/passes.hpp"
#include "schedule/schedule.hpp"

namespace anygpu {

/// What a front end hands to the compiler.
struct Program {
  std::string name;
  Graph graph;
  Aliases aliases;  ///< Empty if nothing is donated.
  int fixed = 0;    ///< So many of the first parameters are the same in every run, as weights are.
  int scalars = 0;  ///< So many of the last parameters are numbers that the host hands in.
};

struct CompileOptions {
  bool fold_constants = true;
  bool allow_winograd = true;
  std::optional<Fusing> attention = Fusing::WhereFaster;  ///< Nothing for never.
  bool is_lean = false;  ///< Leaves out the algorithms that buy speed with memory.
  /// The program is one of many that differ in shape alone, so its kernels should serve them all.
  bool is_one_of_many = false;
  Specialization specialization = Specialization::Automatic;
  TileChooser choose_tile;  ///< Instead of the cost model.
  int64_t arena_limit = int64_t{1} << 30;
  std::map<ProductSize, IsolatedProduct>* products = nullptr;  ///< Receives them, if given.
  bool is_quiet = false;                                       ///< ANYGPU_DEBUG does not show it.
};

/// Needs no device, only its profile.
Plan compile(const Program& program, const DeviceProfile& device,
             const CompileOptions& options = {});

}  // namespace anygpu
