#pragma once

#include "ops/expression.hpp"

namespace anygpu {

/// Says where `ours` go before `theirs`. Of two different elements, exactly one must go first.
using Precedes = std::function<Expr(const Exprs& ours, const Exprs& theirs)>;

/// The power of two to which lines of that length are padded.
int64_t bitonic_length(Size length);

/// Sorts the lines of tensors [lines, length], whose length is a power of two. Whatever `precedes`
/// says, the result is a permutation.
Exprs bitonic_sort(Exprs tensors, const Precedes& precedes);

}  // namespace anygpu
