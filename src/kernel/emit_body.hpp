#pragma once

#include "kernel/builder.hpp"

namespace anygpu {

/// Where a body runs. The axes and the guard may use Builder::lane_index(lanes).
struct Site {
  Coordinates axes;
  int64_t lanes = 1;
  Guard guard;  ///< Where it fails, memory is not touched and the results are of no use.
  Regs inputs;
  /// The body also runs at the neighbouring points. So a load takes up to 16 aligned bytes around
  /// its element, and the same load serves those.
  bool is_in_run = false;
};

/// Writes the body's code and returns its results. A result that is the same in all lanes may be a
/// scalar. Each access becomes one scalar, one vector, or one scalar a lane, as its address allows.
Regs emit_body(Builder& builder, const Body& body, const Site& site);

/// Has the group copy the short tables that the body looks codes up in to local memory, and gives
/// the body that reads them there. All items must come here.
Body with_local_tables(Builder& builder, Body body, const Index& item, int64_t items);

/// The value where the site's guard holds, and else the number, as a whole vector.
Reg emit_within(Builder& builder, const Site& site, Reg value, double otherwise);

/// The body's one result, with zero where the site's guard fails, as a whole vector.
Reg emit_body_or_zero(Builder& builder, const Body& body, const Site& site);

}  // namespace anygpu
