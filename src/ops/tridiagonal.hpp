#pragma once

#include "ops/expression.hpp"

namespace anygpu {

/// Appends the eigenvectors, as columns, and the ascending eigenvalues of a batch of real symmetric
/// tridiagonal matrices. Both operands are rows, with entries under 2. Coupling i joins the rows
/// i - 1 and i, and the first is zero.
Exprs tridiagonal_eigenvectors(const Expr& diagonal, const Expr& couplings);

}  // namespace anygpu
