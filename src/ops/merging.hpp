#pragma once

#include "ops/bitonic.hpp"

namespace anygpu {

/// The length to which merge_sort() needs its lines padded.
Size merging_length(Size length);

/// Sorts the lines of tensors [lines, length]. `precedes` must be an order. A network sorts short
/// runs, and each pass over the memory then merges pairs of them.
Exprs merge_sort(Exprs tensors, const Precedes& precedes);

}  // namespace anygpu
