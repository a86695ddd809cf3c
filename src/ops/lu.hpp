#pragma once

#include "ops/expression.hpp"

namespace anygpu {

/// As LAPACK's getrf, of [batch, rows, columns]: U on and above the diagonal with L below it, and
/// as a row (s32, from 0) the row that each one was swapped with.
Exprs pivoted_lu(const Expr& matrix);

/// From those swaps: for each row of L U, the row of the matrix that it is.
Expr order_of_rows(const Expr& swaps, Size rows);

}  // namespace anygpu
