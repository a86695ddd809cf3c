#include "ops/hermitian.hpp"

#include <limits>

#include "base/error.hpp"
#include "ops/complex.hpp"
#include "ops/jacobi.hpp"
#include "ops/linear_algebra.hpp"
#include "ops/qr.hpp"
#include "ops/reflection.hpp"
#include "ops/sorting.hpp"
#include "ops/tridiagonal.hpp"

namespace anygpu {
namespace {

/// Each step passes over the whole matrix. Up to so many elements, that takes no longer than its
/// launches do, and a loop of its own for the last half of the columns would gain nothing.
constexpr int64_t kLargestInOneLoop = int64_t{1} << 19;

/// Takes column j to tridiagonal form. The state is the matrix, and three rows: the factors so far,
/// of which the last fills the row up, the last reflection's vector, and the matrix's product with
/// that. The matrix is still to be reflected, so that one pass over it ends a step and makes the
/// product for the next. That takes two launches.
Exprs reduce_column(const Expr& j, const Exprs& state) {
  const Expr& a = state[0];
  const Expr k = a.positions(2);
  const Expr factor = state[1].taken(2, j);
  const Expr overlap = real_part(conjugate(state[2]) * state[3]).reduced(Fn::Add, {2});
  const Expr v = state[2].stored();
  const Expr w =
      where(k < j, 0, factor * state[3] - squared_magnitude(factor) / 2 * overlap * v).stored();
  const Reflection next(conjugate(a.taken(1, j)) - (v * conjugate(w.taken(2, j)) + w), j + 1);
  const Expr packed = next.packed().stored();
  const Expr vector = next.vector();
  const Expr factors = where(k < j, state[1], next.factor());
  const Expr one_side = transposed(v) * conjugate(w);
  const Expr other_side = transposed(w) * conjugate(v);
  // The sum does not read the new matrix, which a launch before it would have to store.
  const Expr product = transposed(((a - one_side - other_side) * vector).reduced(Fn::Add, {2}));
  return {where(equal(a.positions(1), j), packed, a - (one_side + other_side)), factors, vector,
          product};
}

/// From such a state: the columns as rows, as LAPACK's hetrd leaves them with the reflectors, and
/// the factors.
Exprs tridiagonalize(const Exprs& start) {
  const Size size = start[0].size(1);
  if (start[0].elements().hint() <= kLargestInOneLoop || size.hint() <= 128)
    return sublist(repeat(size, start, reduce_column), 0, 2);
  const Size half = size / 2;
  const Exprs done = repeat(half, start, reduce_column);
  Exprs rest = mapped(done, [&](const Expr& x) { return x.sliced(2, half, size); });
  rest[0] = rest[0].sliced(1, half, size);
  rest = tridiagonalize(rest);
  return {joined({done[0].sliced(1, 0, half), rest[0].padded(2, half, 0)}, 1),
          joined({done[1].sliced(2, 0, half), rest[1]}, 2)};
}

/// The values are not in order.
Exprs by_tridiagonal_form(const Expr& matrix) {
  const Size size = matrix.size(1);
  const Expr scale = binade(largest_entry(matrix));
  const Expr zeros = matrix.sliced(1, 0, 1).filled(0);
  const Exprs form = tridiagonalize({matrix / scale * Reflection::kBestSize, zeros, zeros, zeros});
  const Expr reflectors = transposed(form[0]).sliced(1, 1, size).sliced(2, 0, size - 1);
  const Expr diagonal = real_part(diagonal_of(form[0]));
  const Expr couplings = real_part(diagonal_of(reflectors)).padded(2, 1, 0);
  const Expr growth = binade(largest_entry(joined({diagonal, couplings}, 1)));
  const Exprs found = tridiagonal_eigenvectors(diagonal / growth, couplings / growth);
  const Expr vectors = found[0].to(matrix.dtype());
  const Expr factors = form[1].sliced(2, 0, size - 1);
  return {joined({vectors.sliced(1, 0, 1),
                  householder_product(reflectors, factors, vectors.sliced(1, 1, size))},
                 1),
          found[1] * (growth / Reflection::kBestSize) * scale};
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
