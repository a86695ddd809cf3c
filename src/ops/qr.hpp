#pragma once

#include "ops/expression.hpp"

// Appends Householder reflections of batches of matrices, [batch, rows, columns].
namespace anygpu {

/// As LAPACK's geqrf: R on and above the diagonal with the reflectors below it, and their factors
/// as a row.
Exprs householder_qr(const Expr& matrix);
/// As LAPACK's orgqr: the first columns of the product of the reflectors. Or as its ormqr, that
/// product times a matrix.
Expr householder_product(const Expr& reflectors, const Expr& factors,
                         const std::optional<Expr>& matrix = std::nullopt);

}  // namespace anygpu
