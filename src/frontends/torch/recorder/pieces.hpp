#pragma once

#include "frontends/torch/recorder/programs.hpp"

namespace anygpu::lazy {

/// A content that someone holds did not get the value that was recorded for it.
struct Loss {
  int64_t thread = 0;
  FailurePtr failure;
  bool is_write = false;  ///< If so, it has its cell's earlier value. Else it has the failure.
};

/// Runs a tape that failed as one program, by halves and halves of those. A step that fails alone
/// is left out, with the steps that depend on it, and all others run. This throws only if it is
/// interrupted, and then leaves a tape that can be added to and run again.
std::vector<Loss> run_in_pieces(Tape& tape, Programs& programs);

}  // namespace anygpu::lazy
