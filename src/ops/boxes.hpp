#pragma once

#include "ops/expression.hpp"

namespace anygpu {

/// Non-maximum suppression. The boxes are [count, 4], the best first, each with its low corner and
/// then its high one. A box stays unless its intersection over union with an earlier one that stays
/// is above the threshold.
Expr staying_boxes(const Expr& boxes, const Expr& threshold);

}  // namespace anygpu
