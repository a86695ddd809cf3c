#pragma once

#include "ops/expression.hpp"

namespace anygpu {

/// Each row's keys (u32) in the stable order of their lowest `bits`, and the words (u32) that go
/// with them.
Exprs sort_by_digits(const Expr& keys, const Expr& words, int bits);
/// The keys' positions (s32) in that order.
Expr order_by_digits(const Expr& keys, int bits);

}  // namespace anygpu
