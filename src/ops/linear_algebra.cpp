#include "ops/linear_algebra.hpp"

#include <limits>

#include "base/error.hpp"
#include "ops/complex.hpp"
#include "ops/movement.hpp"

namespace anygpu {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

constexpr int64_t kWidestPanel = 32;

/// A loop takes a square that fits into local memory. Larger triangles are halved, so that matrix
/// products do most of the work.
int64_t most_columns_in_loop(const Expr& matrix) { return bytes_of(matrix.dtype()) > 4 ? 32 : 64; }

Expr block(const Expr& matrix, int64_t top, int64_t bottom, int64_t left, int64_t right) {
  return matrix.sliced(1, top, bottom).sliced(2, left, right);
}

Expr solve_lower(const Expr& matrix, const Expr& b, Diagonal diagonal) {
  const int64_t size = matrix.size(1);
  if (size > most_columns_in_loop(matrix)) {
    const int64_t half = power_below(size - 1);
    const Expr top = solve_lower(block(matrix, 0, half, 0, half), b.sliced(1, 0, half), diagonal);
    const Expr rest =
        b.sliced(1, half, size) - matrix_product(block(matrix, half, size, 0, half), top);
    return joined({top, solve_lower(block(matrix, half, size, half, size), rest, diagonal)}, 1);
  }
  // Transposed, the right-hand sides are a batch, and a trip reads neighbouring elements.
  const auto eliminate = [&](const Expr& j, const Exprs& state) {
    const Expr& x = state[0];
    const Expr column = state[1].taken(1, j);
    const Expr known =
        diagonal == Diagonal::Ones ? x.taken(2, j) : x.taken(2, j) / column.taken(2, j);
    const Expr i = x.positions(2);
    return Exprs{where(i > j, x - column * known, where(equal(i, j), known, x))};
  };
  return transposed(repeat(size, {transposed(b), transposed(matrix)}, eliminate)[0]);
}

/// Of the first columns of a matrix, with all their rows.
Expr factor_lower(const Expr& matrix) {
  const int64_t rows = matrix.size(1);
  const int64_t size = matrix.size(2);
  // A trip takes as long as the square is large, and the panels of a large matrix wait for each
  // other.
  if (size > (rows > most_columns_in_loop(matrix) ? kWidestPanel : most_columns_in_loop(matrix))) {
    const int64_t half = power_below(size - 1);
    const Expr left = factor_lower(matrix.sliced(2, 0, half));
    const Expr rest =
        block(matrix, half, rows, half, size) -
        matrix_product(left.sliced(1, half, rows), adjoint(left.sliced(1, half, size)));
    return joined({left, factor_lower(rest).padded(1, half, 0)}, 2);
  }
  if (rows > size) {
    const Expr top = factor_lower(matrix.sliced(1, 0, size));
    const Expr below = solve_lower(top, adjoint(matrix.sliced(1, size, rows)), Diagonal::Given);
    return joined({top, adjoint(below)}, 1);
  }
  return repeat(size, {matrix}, [](const Expr& j, const Exprs& state) {
    const Expr& a = state[0];
    const Expr pivot = root(real_part(a.taken(2, j).taken(1, j)));
    const Expr i = a.positions(1);
    const Expr column = where(i > j, a.taken(2, j) / pivot, where(equal(i, j), pivot, 0));
    const Expr k = a.positions(2);
    return Exprs{where(k > j, a - column * adjoint(column), where(equal(k, j), column, a))};
  })[0];
}

void require_square(const Expr& matrix) {
  require(matrix.size(1) == matrix.size(2), "the matrix must be square");
}

}  // namespace

Expr as_matrices(const Expr& tensor) {
  const Shape shape = tensor.shape();
  require(shape.size() >= 2, "a matrix has two dimensions");
  const DType dtype = arithmetic_type(tensor.dtype());
  require(is_float(dtype) || is_complex(dtype), "a matrix to factor holds floats");
  const size_t rows = shape.size() - 2;
  return tensor.to(dtype).reshaped(
      concat({product(sublist(shape, 0, rows))}, sublist(shape, rows)));
}

Expr transposed(const Expr& matrix) { return matrix.transposed({0, 2, 1}); }

Expr adjoint(const Expr& matrix) { return conjugate(transposed(matrix)); }

Expr matrix_product(const Expr& a, const Expr& b) {
  return a.with(
      contract(a.graph(), a.value(), b.value(), {{0, 1, 2}, {0, 2, 3}, {0, 1, 3}}, a.dtype()));
}

Expr identity_like(const Expr& matrix) {
  return equal(matrix.positions(1), matrix.positions(2)).to(matrix.dtype()).spread(matrix.shape());
}

Expr diagonal_of(const Expr& matrix) {
  const Shape shape{matrix.size(0), 1, std::min(matrix.size(1), matrix.size(2))};
  const Coordinates at = axes_of(shape);
  return matrix.with(view(matrix.graph(), matrix.value(), shape, {{at[0], at[2], at[2]}}));
}

Expr largest_entry(const Expr& matrix) { return magnitude(matrix).reduced(Fn::Max, {1, 2}); }

Expr padded_to_square(const Expr& matrix, Size size) {
  const auto missing = [&](int64_t dim) { return std::max<Size>(size - matrix.size(dim), 0); };
  return matrix.padded(1, 0, missing(1)).padded(2, 0, missing(2));
}

Expr cholesky_so_far(const Expr& matrix) {
  require_square(matrix);
  return factor_lower(matrix);
}

Expr cholesky(const Expr& matrix) {
  const Expr lower = cholesky_so_far(matrix);
  const Expr least = real_part(diagonal_of(lower)).reduced(Fn::Min, {2});
  const Expr nan = least.filled(kNan);
  return where(least > 0, lower, is_complex(matrix.dtype()) ? complex_of(nan, nan) : nan);
}

Expr solve_triangular(const Expr& matrix, const Expr& b, Triangle triangle, Diagonal diagonal) {
  require_square(matrix);
  require(sublist(matrix.shape(), 0, 2) == sublist(b.shape(), 0, 2), "the two sides do not fit");
  if (triangle == Triangle::Lower) return solve_lower(matrix, b, diagonal);
  return solve_lower(matrix.reversed({1, 2}), b.reversed({1}), diagonal).reversed({1});
}

}  // namespace anygpu
