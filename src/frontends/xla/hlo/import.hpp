#pragma once

#include "compiler/compile.hpp"

namespace anygpu::hlo {

/// A dimension of a result that is padded to a bound.
struct Padded {
  size_t result = 0;
  int64_t dim = 0;
};

struct Module {
  Program program;  ///< Its scalar, if it has one, is a seed (u64) that is to be new in each run.
  std::vector<Padded> padded;  ///< Their true sizes (s32) are the program's last results.
  /// Whether one more result follows those: a truth value, which is false if a check has failed.
  /// The other results then mean nothing, but that those with aliases are their arguments.
  bool has_checks = false;
};

/// Reads XLA's HloModuleProto, which is what TensorFlow sends. Tuples become their tensors.
/// Three custom calls are ours. Two take a truth value: `anygpu.check` requires it, and
/// `anygpu.passed` gives it back, or false once a check has failed. `anygpu.update` takes a
/// variable's first and last value, and lets the one be written over the other.
Module import_module(std::string_view bytes);

}  // namespace anygpu::hlo
