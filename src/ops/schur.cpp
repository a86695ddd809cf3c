#include "ops/schur.hpp"

#include <limits>

#include "base/error.hpp"
#include "ops/complex.hpp"
#include "ops/indexing.hpp"
#include "ops/linear_algebra.hpp"
#include "ops/reflection.hpp"

namespace anygpu {
namespace {

constexpr double kEpsilon = 0x1p-24;
constexpr int kMostStepsForOneValue = 60;

// The matrix is always Z T Z', with a unitary Z. Its largest entry is 1.

/// T with nothing below its first subdiagonal, and the transpose of Z.
Exprs hessenberg_form(const Expr& matrix) {
  const auto reflect = [](const Expr& j, const Exprs& state) {
    const Expr columns = transposed(state[0]);
    const Reflection reflection(columns.taken(1, j), j + 1);
    const auto from_right = [&](const Expr& m) {
      return conjugate(reflection.reflect(conjugate(m)));
    };
    const Expr is_gone = equal(columns.positions(2), j) & (columns.positions(1) > j + 1);
    return Exprs{where(is_gone, 0, from_right(transposed(reflection.reflect(columns)))),
                 from_right(state[1])};
  };
  const Exprs done = repeat(matrix.size(1) - 2, {matrix, identity_like(matrix)}, reflect);
  return {done[0], transposed(done[1])};
}

/// The subdiagonal's last row that is not zero, or 0.
Expr last_open_row(const Expr& t) {
  const Expr below = diagonal_of(t.padded(2, 1, 0));
  return where(magnitude(below) > 0, below.positions(2), 0).reduced(Fn::Max, {2});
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

Expr with_row(const Expr& matrix, const Expr& number, const Expr& row) {
  const Value zero = number.filled(0).value();
  return matrix.with(dynamic_update_slice(matrix.graph(), matrix.value(), row.value(),
                                          {zero, number.value(), zero}));
}

/// The triangle that rotations of neighbouring rows leave of a Hessenberg matrix, and their cosines
/// and sines as columns. Only two rows go from trip to trip, so the loop is one kernel.
Exprs rotated_to_triangle(const Expr& matrix) {
  const auto rotate = [](const Expr& k, const Exprs& state) {
    const Expr& upper = state[1];
    const Expr& lower = state[2];
    const Expr a = upper.taken(2, k);
    const Expr b = lower.taken(2, k);
    const Expr inverse = 1 / root(squared_magnitude(a) + squared_magnitude(b));
    const Expr is_turned = squared_magnitude(b) > kEpsilon * kEpsilon / 4;
    const Expr cosine = where(is_turned, a * inverse, 1).stored();
    const Expr sine = where(is_turned, b * inverse, 0).stored();
    const Expr done = conjugate(cosine) * upper + conjugate(sine) * lower;
    const Expr row = joined({where(upper.positions(2) < k, 0, done), cosine, sine}, 2);
    return Exprs{with_row(state[0], k, row), cosine * lower - sine * upper, state[3].taken(1, k)};
  };
  const Size size = matrix.size(1);
  const Expr rows = matrix.padded(1, 0, 2);
  const Expr all = repeat(size,
                          {matrix.padded(2, 0, 2).filled(0), rows.sliced(1, 0, 1),
                           rows.sliced(1, 1, 2), rows.sliced(1, 2, size + 2)},
                          rotate)[0];
  return {all.sliced(2, 0, size), all.sliced(2, size, size + 1), all.sliced(2, size + 1, size + 2)};
}

/// The transpose of a product with those rotations' adjoints, from the transpose of the matrix.
Expr rotated_back(const Expr& rows, const Expr& cosines, const Expr& sines) {
  const auto rotate = [](const Expr& k, const Exprs& state) {
    const Expr upper = transposed(state[1]);
    const Expr lower = state[2].taken(1, k + 1);
    const Expr cosine = state[3].taken(1, k);
    const Expr sine = state[4].taken(1, k);
    return Exprs{with_row(state[0], k, cosine * upper + sine * lower),
                 transposed(conjugate(cosine) * lower - conjugate(sine) * upper)};
  };
  return repeat(rows.size(1),
                {rows.filled(0), transposed(rows.sliced(1, 0, 1)), rows, cosines, sines},
                rotate)[0];
}

/// One step of the QR algorithm. The state is T, the transpose of Z, and the steps since a value
/// was found.
Exprs shifted_step(const Exprs& state) {
  const Expr& t = state[0];
  const Size size = t.size(1);
  const Expr i = t.positions(1);
  const Expr k = t.positions(2);
  const Expr last = last_open_row(t);
  const Expr shift =
      where(equal(i, k) & (i <= last) & (last > 0), shift_for(t, last, state[2]).stored(), 0);
  const Exprs qr = rotated_to_triangle(t - shift);
  const Expr both = rotated_back(joined({transposed(qr[0]), state[1]}, 2), qr[1], qr[2]);
  const Expr next = transposed(both.sliced(2, 0, size)) + shift;
  const Expr kept = where((i > k) & (magnitude(next) <= kEpsilon), 0, next);
  return {kept, both.sliced(2, size, 2 * size),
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
  const Expr largest = largest_entry(matrix);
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
  const Exprs results{diagonal_of(t) * scale, normalized(matrix_product(transposed(done[1]), left)),
                      normalized(matrix_product(transposed(done[1]), triangle_vectors(t)))};
  const Expr nan = largest.filled(std::numeric_limits<double>::quiet_NaN());
  const Expr is_sound = is_finite(largest) & (last_open_row(t) <= 0);
  return mapped(results, [&](const Expr& x) { return where(is_sound, x, complex_of(nan, nan)); });
}

}  // namespace anygpu
