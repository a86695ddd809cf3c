#pragma once

#include "ops/expression.hpp"

namespace anygpu {

/// Each element of a vector goes to its place in the target, or nowhere if that lies outside. No
/// two may meet.
Expr placed(const Expr& values, const Expr& places, const Expr& target);

/// The positions (s32) of the first `count` true elements in row-major order, and -1 for those
/// that are lacking.
Expr true_positions(const Expr& mask, Size count);

}  // namespace anygpu
