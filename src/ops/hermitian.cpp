#include "ops/hermitian.hpp"

#include <limits>

#include "base/error.hpp"
#include "ops/complex.hpp"
#include "ops/indexing.hpp"
#include "ops/jacobi.hpp"
#include "ops/linear_algebra.hpp"
#include "ops/qr.hpp"
#include "ops/sorting.hpp"
#include "ops/tridiagonal.hpp"

namespace anygpu {
namespace {

/// Each step passes over the whole matrix. Up to so many elements, that takes no longer than its
/// launches do, and a loop of its own for the last half of the columns would gain nothing.
constexpr int64_t kLargestInOneLoop = int64_t{1} << 19;

/// The power of two that brings the largest entry to between 1 and 2.
Expr scale_of(const Expr& matrix) {
  const Expr largest = largest_entry(matrix);
  const DType bits = largest.dtype() == DType::F64 ? DType::S64 : DType::S32;
  const Expr exponent = largest.bits_as(bits) & largest.filled(HUGE_VAL).bits_as(bits);
  return where(exponent > 0, exponent.bits_as(largest.dtype()), 1);
}

Expr turned(const Expr& x) { return x.transposed({0, 2, 1}); }

/// Takes column j to tridiagonal form. The state is the matrix, the factors as a column that the last one fills up, the
/// last reflection's vector, and the matrix's product with that. The matrix is still to be
/// reflected, so that one pass over it ends a step and makes the product for the next.
Exprs reduce_column(const Expr& j, const Exprs& state) {
  const Expr& a = state[0];
  const Expr i = a.positions(1);
  const Expr factor = state[1].taken(1, j);
  const Expr overlap = real_part(conjugate(state[2]) * state[3]).reduced(Fn::Add, {1});
  const Expr v = state[2].stored();
  const Expr w =
      where(i < j, 0, factor * state[3] - squared_magnitude(factor) / 2 * overlap * v).stored();
  const Expr column = adjoint(a.taken(1, j)) - (v * conjugate(w.taken(1, j)) + w);
  const Reflection next = Reflection::of(column, j + 1);
  const Expr kept = where(i > j + 1, next.vector, where(i > j, next.rest, column)).stored();
  const Expr factors = where(i < j, state[1], next.factor);
  // Apart from the result, which would be stored by a launch before this sum's.
  const Expr reflected = a - v * adjoint(w) - w * adjoint(v);
  const Expr product = (reflected * turned(next.vector)).reduced(Fn::Add, {2});
  return {where(equal(i, j), turned(kept), a - (v * adjoint(w) + w * adjoint(v))), factors,
          next.vector, product};
}

/// From such a state: the columns as rows, as LAPACK's hetrd leaves them with the reflectors, and
/// the factors.
Exprs tridiagonalize(const Exprs& start) {
  const Size size = start[0].size(1);
  if (start[0].elements().hint() <= kLargestInOneLoop || size.hint() <= 128)
    return sublist(repeat(size, start, reduce_column), 0, 2);
  const Size half = size / 2;
  const Exprs done = repeat(half, start, reduce_column);
  Exprs rest = mapped(done, [&](const Expr& x) { return x.sliced(1, half, size); });
  rest[0] = rest[0].sliced(2, half, size);
  rest = tridiagonalize(rest);
  return {joined({done[0].sliced(1, 0, half), rest[0].padded(2, half, 0)}, 1),
          joined({done[1].sliced(1, 0, half), rest[1]}, 1)};
}

/// The values are not in order.
Exprs by_tridiagonal_form(const Expr& matrix) {
  const Size size = matrix.size(1);
  const Expr scale = scale_of(matrix);
  const Expr zeros = matrix.sliced(2, 0, 1).filled(0);
  const Exprs form = tridiagonalize({matrix / scale, zeros, zeros, zeros});
  const Expr reflectors = turned(form[0]).sliced(1, 1, size).sliced(2, 0, size - 1);
  const Expr diagonal = real_part(diagonal_of(form[0]));
  const Expr couplings = real_part(diagonal_of(reflectors)).padded(2, 1, 0);
  const Expr growth = scale_of(joined({diagonal, couplings}, 1));
  const Exprs found = tridiagonal_eigenvectors(diagonal / growth, couplings / growth);
  const Expr vectors = found[0].to(matrix.dtype());
  const Expr factors = turned(form[1]).sliced(2, 0, size - 1);
  return {joined({vectors.sliced(1, 0, 1),
                  householder_product(reflectors, factors, vectors.sliced(1, 1, size))},
                 1),
          found[1] * growth * scale};
}

}  // namespace

Exprs hermitian_eigenvectors(const Expr& matrix) {
  require(matrix.size(1) == matrix.size(2), "the matrix must be square");
  const Expr below = matrix.positions(1) > matrix.positions(2);
  const Expr above = matrix.positions(1) < matrix.positions(2);
  const Expr whole = where(below, matrix, where(above, adjoint(matrix), real_part(matrix)));
  const Exprs found =
      matrix.size(1) > most_jacobi_rows(matrix) ? by_tridiagonal_form(whole) : diagonalize(whole);
  const Exprs order = sorted(found[1], 2, false);
  const Expr is_sound = is_finite(largest_entry(whole));
  const double nan = std::numeric_limits<double>::quiet_NaN();
  return {where(is_sound, found[0].taken(2, order[1]), nan), where(is_sound, order[0], nan)};
}

}  // namespace anygpu
