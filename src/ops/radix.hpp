#pragma once

#include "ops/expression.hpp"

namespace anygpu {

/// The positions (s32) of each row's keys (u32), in the stable order of their lowest `bits`.
Expr order_by_digits(const Expr& keys, int bits);

}  // namespace anygpu
