#pragma once

#include "ops/expression.hpp"

// Appends Jacobi's methods, which turn all columns in pairs at once, sweep after sweep. They take
// batches, as in ops/linear_algebra.hpp. Values come as a row. A matrix that is not finite gives
// NaN.
namespace anygpu {

/// The eigenvectors as columns, and the eigenvalues, ascending. Reads the lower triangle.
Exprs hermitian_eigenvectors(const Expr& matrix);

/// Descending.
Expr singular_values(const Expr& matrix);
/// The values, U and the adjoint of V. With `is_full` those two are square.
Exprs singular_vectors(const Expr& matrix, bool is_full);

}  // namespace anygpu
