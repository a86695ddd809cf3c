#pragma once

#include "ops/expression.hpp"

// Appends direct factorisations of real or complex matrices, as loops over columns. All take
// batches of matrices, [batch, rows, columns].
namespace anygpu {

/// A tensor's last two dimensions as such a batch, with 16-bit floats widened.
Expr as_matrices(const Expr& tensor);

Expr adjoint(const Expr& matrix);
Expr matrix_product(const Expr& a, const Expr& b);
Expr identity_like(const Expr& matrix);
/// As a row.
Expr diagonal_of(const Expr& matrix);

/// The reflection 1 - factor v v', which leaves of a column its rows before `head`, and `rest` in
/// that row. v is 1 at `head`, and zero before it.
struct Reflection {
  Expr vector;
  Expr factor;
  Expr rest;

  static Reflection of(const Expr& column, const Expr& head);
  /// Its adjoint times the matrix.
  Expr reflect(const Expr& matrix) const;
};

/// As LAPACK's geqrf: R on and above the diagonal with the reflectors below it, and their factors
/// as a row.
Exprs householder_qr(const Expr& matrix);
/// As LAPACK's orgqr: the first columns of the product of the reflectors.
Expr householder_product(const Expr& reflectors, const Expr& factors);

/// Reads the lower triangle and gives a lower one, or all NaN unless it is positive definite.
Expr cholesky(const Expr& matrix);
/// The same, but where it fails the diagonal is not positive from that column on.
Expr cholesky_so_far(const Expr& matrix);

enum class Triangle : uint8_t { Lower, Upper };
enum class Diagonal : uint8_t { Given, Ones };
/// The x with matrix x = b. Reads only the triangle.
Expr solve_triangular(const Expr& matrix, const Expr& b, Triangle triangle, Diagonal diagonal);

}  // namespace anygpu
