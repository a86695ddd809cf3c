#pragma once

#include "ops/expression.hpp"

// Floats of eight bits or fewer, and integers of fewer. Each takes a byte, and is widened for
// arithmetic.
namespace anygpu {

/// To its arithmetic_type().
Expr widened(const Expr& narrow);
/// From any real type that is not narrow. Floats round to the nearest, and to even on a tie.
Expr narrowed(const Expr& wide, DType dtype);

/// The floats that a format with so many bits would keep, without its subnormal ones.
Expr reduce_precision(const Expr& x, int64_t exponent_bits, int64_t fraction_bits);

}  // namespace anygpu
