#pragma once

#include "ops/expression.hpp"

// Appends products, triangular solves and Cholesky's factorisation of real or complex matrices. All
// take batches of matrices, [batch, rows, columns].
namespace anygpu {

/// LU and QR take a panel of columns at a time. The panel of such a matrix is all of it.
constexpr int64_t kWidestWhole = 48;
/// So many elements of a panel fit twice into local memory.
constexpr int64_t kMostInOneKernel = 4096;

/// A tensor's last two dimensions as such a batch, with 16-bit floats widened.
Expr as_matrices(const Expr& tensor);

Expr transposed(const Expr& matrix);
Expr adjoint(const Expr& matrix);
Expr matrix_product(const Expr& a, const Expr& b);
Expr identity_like(const Expr& matrix);
/// As a row.
Expr diagonal_of(const Expr& matrix);
/// In magnitude.
Expr largest_entry(const Expr& matrix);
/// With zeros, up to at least that many rows and columns.
Expr padded_to_square(const Expr& matrix, Size size);

/// Reads the lower triangle and gives a lower one, or all NaN unless it is positive definite.
Expr cholesky(const Expr& matrix);
/// The same, but where it fails the diagonal is not positive from that column on.
Expr cholesky_so_far(const Expr& matrix);

enum class Triangle : uint8_t { Lower, Upper };
enum class Diagonal : uint8_t { Given, Ones };
/// The x with matrix x = b. Reads only the triangle.
Expr solve_triangular(const Expr& matrix, const Expr& b, Triangle triangle, Diagonal diagonal);

}  // namespace anygpu
