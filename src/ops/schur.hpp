#pragma once

#include "ops/expression.hpp"

namespace anygpu {

/// Appends the eigenvalues of a batch of square matrices as a row, in no fixed order, and their
/// left and right eigenvectors as columns of length 1. All are complex, and NaN if the iteration
/// fails.
Exprs general_eigenvectors(const Expr& matrix);

}  // namespace anygpu
