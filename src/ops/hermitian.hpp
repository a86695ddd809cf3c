#pragma once

#include "ops/expression.hpp"

namespace anygpu {

/// Appends the eigenvectors, as columns, of a batch of matrices, and their ascending eigenvalues as
/// a row. Reads the lower triangle. A matrix that is not finite gives NaN.
Exprs hermitian_eigenvectors(const Expr& matrix);

}  // namespace anygpu
