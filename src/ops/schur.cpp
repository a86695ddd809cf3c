#include "ops/schur.hpp"

#include <limits>

#include "base/error.hpp"
#include "ops/complex.hpp"
#include "ops/linear_algebra.hpp"
#include "ops/qr.hpp"

namespace anygpu {
namespace {

constexpr double kEpsilon = 0x1p-24;
constexpr int kMostStepsForOneValue = 60;

// The matrix is always Z T Z', with a unitary Z. Its largest entry is 1.

/// T with nothing below its first subdiagonal, and Z.
Exprs hessenberg_form(const Expr& matrix) {
  return repeat(
      matrix.size(1) - 2, {matrix, identity_like(matrix)}, [](const Expr& j, const Exprs& state) {
        const Expr& t = state[0];
        const Reflection reflection = Reflection::of(t.taken(2, j), j + 1);
        const auto from_right = [&](const Expr& m) {
          return adjoint(reflection.reflect(adjoint(m)));
        };
        const Expr is_gone = equal(t.positions(2), j) & (t.positions(1) > j + 1);
        return Exprs{where(is_gone, 0, from_right(reflection.reflect(t))), from_right(state[1])};
      });
}

/// The subdiagonal's last row that is not zero, or 0.
Expr last_open_row(const Expr& t) {
  const Expr is_open = equal(t.positions(1), t.positions(2) + 1) & (magnitude(t) > 0);
  return where(is_open, t.positions(1), 0).reduced(Fn::Max, {1, 2});
}

/// Wilkinson's shift, and now and then another, which breaks cycles.
Expr shift_for(const Expr& t, const Expr& last, const Expr& steps) {
  const auto at = [&](const Expr& i, const Expr& k) { return t.taken(1, i).taken(2, k); };
  const Expr corner = at(last, last);
  const Expr cross = at(last - 1, last) * at(last, last - 1);
  const Expr half = (at(last - 1, last - 1) - corner) / 2;
  const Expr width = root(half * half + cross);
  const Expr far = where(real_part(conjugate(half) * width) < 0, half - width, half + width);
  const Expr odd = magnitude(at(last, last - 1));
  return where(equal(steps % 10, 9), corner + complex_of(0.75 * odd, 0.4 * odd),
               where(equal(far, 0), corner, corner - cross / far));
}

/// One step of the QR algorithm. The state is T, Z and the steps since a value was found.
Exprs shifted_step(const Exprs& state) {
  const Expr& t = state[0];
  const Expr i = t.positions(1);
  const Expr k = t.positions(2);
  const Expr last = last_open_row(t);
  const Expr shift = where(equal(i, k) & (i <= last), shift_for(t, last, state[2]), 0);
  const Exprs qr = householder_qr(t - shift);
  const Expr q = householder_product(qr[0], qr[1]);
  const Expr next = matrix_product(where(i <= k, qr[0], 0), q) + shift;
  const Expr kept = where((i > k) & (magnitude(next) <= kEpsilon), 0, next);
  return {where(last > 0, kept, t), where(last > 0, matrix_product(state[1], q), state[1]),
          where((last_open_row(kept) < last) | equal(last, 0), 0, state[2] + 1)};
}

/// The right eigenvectors of an upper triangle, by substitution from the last row.
Expr triangle_vectors(const Expr& triangle) {
  const int64_t size = triangle.size(1);
  return repeat(
      size, {identity_like(triangle), triangle}, [&](const Expr& trip, const Exprs& state) {
        const Expr& x = state[0];
        const Expr j = static_cast<double>(size - 1) - trip;
        const Expr values = diagonal_of(state[1]);
        const Expr gap = values - values.taken(2, j);
        const Expr sums = matrix_product(state[1].taken(1, j), x);
        const Expr is_later = x.positions(2) > j;
        const Expr row = where(is_later, sums / where(magnitude(gap) < kEpsilon, kEpsilon, gap), 0);
        return Exprs{where(equal(x.positions(1), j) & is_later, row, x) /
                     larger(magnitude(row), 1)};
      })[0];
}

/// As in LAPACK: of length 1, and with the largest element real.
Expr normalized(const Expr& columns) {
  const Expr squares = squared_magnitude(columns);
  const Expr is_largest = equal(squares, squares.reduced(Fn::Max, {1}));
  const Expr row = where(is_largest, columns.positions(1), 0).reduced(Fn::Max, {1});
  const Expr phase = apply(Fn::Sign, {columns.taken(1, row)});
  return columns * conjugate(phase) / root(squares.reduced(Fn::Add, {1}));
}

}  // namespace

Exprs general_eigenvectors(const Expr& matrix) {
  require(matrix.size(1) == matrix.size(2), "the matrix must be square");
  if (matrix.dtype() == DType::F64) {
    fail(Fault::Unsupported, "complex128 is not supported: use float32");
  }
  const Expr largest = magnitude(matrix).reduced(Fn::Max, {1, 2});
  const Expr scale = where(largest > 0, largest, 1);
  const Exprs start = hessenberg_form(matrix.to(DType::C64) / scale);
  const Exprs done = repeat_while(
      concat(start, {largest.to(DType::S32).filled(0)}),
      [](const Exprs& state) {
        return (last_open_row(state[0]) > 0) & (state[2] < kMostStepsForOneValue);
      },
      shifted_step);
  const Expr& t = done[0];
  const Expr left = triangle_vectors(adjoint(t).reversed({1, 2})).reversed({1, 2});
  const Exprs results{diagonal_of(t) * scale, normalized(matrix_product(done[1], left)),
                      normalized(matrix_product(done[1], triangle_vectors(t)))};
  const Expr nan = largest.filled(std::numeric_limits<double>::quiet_NaN());
  const Expr is_sound = is_finite(largest) & (last_open_row(t) <= 0);
  return mapped(results, [&](const Expr& x) { return where(is_sound, x, complex_of(nan, nan)); });
}

}  // namespace anygpu
