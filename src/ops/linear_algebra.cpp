#include "ops/linear_algebra.hpp"

#include <limits>

#include "base/error.hpp"
#include "ops/complex.hpp"
#include "ops/movement.hpp"

namespace anygpu {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// A loop takes a square that fits into local memory. Larger triangles are halved, so that matrix
/// products do most of the work.
int64_t most_columns_in_loop(const Expr& matrix) { return bytes_of(matrix.dtype()) > 4 ? 32 : 64; }

Expr block(const Expr& matrix, int64_t top, int64_t bottom, int64_t left, int64_t right) {
  return matrix.sliced(1, top, bottom).sliced(2, left, right);
}

Expr transposed(const Expr& matrix) { return matrix.transposed({0, 2, 1}); }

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

Expr factor_lower(const Expr& matrix) {
  const int64_t size = matrix.size(1);
  if (size > most_columns_in_loop(matrix)) {
    const int64_t half = power_below(size - 1);
    const Expr top = factor_lower(block(matrix, 0, half, 0, half));
    const Expr side =
        adjoint(solve_lower(top, adjoint(block(matrix, half, size, 0, half)), Diagonal::Given));
    const Expr rest = block(matrix, half, size, half, size) - matrix_product(side, adjoint(side));
    return joined({top.padded(2, 0, size - half), joined({side, factor_lower(rest)}, 2)}, 1);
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

Expr adjoint(const Expr& matrix) { return conjugate(matrix.transposed({0, 2, 1})); }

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

Reflection Reflection::of(const Expr& column, const Expr& head) {
  const Expr i = column.positions(1);
  const Expr first = column.taken(1, head);
  const Expr tail = where(i > head, column, 0);
  const Expr largest = magnitude(tail).reduced(Fn::Max, {1});
  const Expr is_done = equal(largest, 0) & equal(imag_part(first), 0);
  // Scaled, so that the squares neither overflow nor vanish.
  const Expr scale = larger(largest, magnitude(first));
  const Expr length = scale * root(squared_magnitude(first / scale) +
                                   squared_magnitude(tail / scale).reduced(Fn::Add, {1}));
  const Expr away = where(real_part(first) < 0, length, -length);
  return {
      where(i > head, where(is_done, 0, tail / (first - away)), equal(i, head).to(tail.dtype())),
      where(is_done, 0, (away - first) / away), where(is_done, first, away)};
}

Expr Reflection::reflect(const Expr& matrix) const {
  return matrix - vector * (conjugate(factor) * (conjugate(vector) * matrix).reduced(Fn::Add, {1}));
}

Exprs householder_qr(const Expr& matrix) {
  const Expr no_factors = diagonal_of(matrix).filled(0);
  return repeat(no_factors.size(2), {matrix, no_factors}, [](const Expr& j, const Exprs& state) {
    const Expr& a = state[0];
    const Expr column = a.taken(2, j);
    const Reflection reflection = Reflection::of(column, j);
    const Expr i = a.positions(1);
    const Expr k = a.positions(2);
    const Expr done = where(i > j, reflection.vector, where(equal(i, j), reflection.rest, column));
    return Exprs{where(k > j, reflection.reflect(a), where(equal(k, j), done, a)),
                 where(equal(state[1].positions(2), j), reflection.factor, state[1])};
  });
}

Expr householder_product(const Expr& reflectors, const Expr& factors) {
  const int64_t steps = factors.size(2);
  const auto last_first = [&](const Expr& trip, const Exprs& state) {
    const Expr j = static_cast<double>(steps - 1) - trip;
    const Expr i = state[0].positions(1);
    const Expr vector = where(i > j, state[1].taken(2, j), equal(i, j).to(state[1].dtype()));
    return Exprs{Reflection{vector, conjugate(state[2].taken(2, j)), vector}.reflect(state[0])};
  };
  return repeat(steps, {identity_like(reflectors), reflectors, factors}, last_first)[0];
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
