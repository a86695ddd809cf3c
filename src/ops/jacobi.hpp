#pragma once

#include "ops/expression.hpp"

// Appends Jacobi's methods, which turn all columns in pairs at once, sweep after sweep. They take
// batches, as in ops/linear_algebra.hpp. Values come as a row.
namespace anygpu {

/// The state of a sweep over so many rows fits into local memory.
int64_t most_jacobi_rows(const Expr& matrix);
/// The eigenvectors of such a small Hermitian matrix as columns, and its eigenvalues in no order.
Exprs diagonalize(const Expr& matrix);

/// Descending. A matrix that is not finite gives NaN.
Expr singular_values(const Expr& matrix);
/// The values, U and the adjoint of V. With `is_full` those two are square.
Exprs singular_vectors(const Expr& matrix, bool is_full);

}  // namespace anygpu
