#pragma once

#include "kernel/staging.hpp"

namespace anygpu {

/// An item's sums, by row and then by run of columns, without the terms that do not count. Tiles
/// take those as zero times the other factor, which is right unless that one is infinite or NaN.
/// So only a sum that came out as NaN is made again, term by term.
Regs counted_sums(Builder& builder, const ProductWork& work, InnerTile& inner, const Side& rows,
                  const Side& columns);

}  // namespace anygpu
