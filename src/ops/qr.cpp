#include "ops/qr.hpp"

#include "ops/complex.hpp"
#include "ops/linear_algebra.hpp"
#include "ops/reflection.hpp"

// As in lu.cpp, a loop takes a panel of columns at a time, and each trip has the same shapes.

namespace anygpu {
namespace {

/// The narrow one is for a panel that then fits into local memory.
int64_t panel_width(const Expr& matrix) {
  return matrix.size(1).hint() * bytes_of(matrix.dtype()) <= 1600 ? 8 : 32;
}

/// Its first column is the matrix's `first`.
Exprs factor_panel(const Expr& panel, const Expr& first) {
  const auto reflect = [](const Expr& j, const Exprs& state) {
    const Expr& a = state[0];
    const Expr head = state[2] + j;
    // If each column finds the reflection for itself, a trip is one launch.
    const bool is_tall = (a.size(1) * a.size(2)).hint() > kMostInOneKernel;
    const Expr column = a.taken(1, j).spread({a.size(0), is_tall ? a.size(1) : Size(1), a.size(2)});
    const Reflection reflection(column, head);
    const Expr k = a.positions(1);
    return Exprs{where(k > j, reflection.reflect(a), where(equal(k, j), reflection.packed(), a)),
                 where(equal(k, j), reflection.factor(), state[1])};
  };
  const Size steps = std::min(panel.size(1), panel.size(2));
  const Expr rows = transposed(panel);
  const Exprs done = repeat(steps, {rows, rows.sliced(2, 0, 1).filled(0), first}, reflect);
  return {transposed(done[0]), transposed(done[1]).sliced(2, 0, steps)};
}

/// The vectors that lie below the diagonal of columns with those numbers.
Expr vectors_in(const Expr& columns, const Expr& numbers) {
  const Expr i = columns.positions(1);
  return where(i > numbers, columns, equal(i, numbers).to(columns.dtype()));
}

/// Applies 1 - factor v v' for all the vectors: from the first with Triangle::Lower, and else from
/// the last. The solve gives each vector's share, once those before it have been applied.
Expr reflected(const Expr& matrix, const Expr& vectors, const Expr& factors, Triangle order) {
  const Expr back = transposed(vectors * conjugate(factors));
  const auto projected = [&](const Expr& x) { return matrix_product(conjugate(back), x); };
  return matrix - matrix_product(vectors, solve_triangular(projected(vectors), projected(matrix),
                                                           order, Diagonal::Ones));
}

Exprs factor_scaled(const Expr& matrix) {
  const Expr zero = matrix.with(splat(matrix.graph(), {DType::S32, 0}, {}));
  if (matrix.size(2) <= kWidestWhole) return factor_panel(matrix, zero);

  const Size steps = std::min(matrix.size(1), matrix.size(2));
  const int64_t width = panel_width(matrix);
  const Size covered = round_up(steps, width);
  const Expr whole = padded_to_square(matrix, covered);
  const auto take_panel = [&](const Expr& number, const Exprs& state) {
    const Expr first = number * static_cast<double>(width);
    const auto with_panel = [&](const Expr& left, const Expr& panel, const Expr& right) {
      const Expr k = left.positions(2) - first;
      return where(k < 0, left, where(k < static_cast<double>(width), panel.taken(2, k), right));
    };
    const Expr& a = state[0];
    const Expr numbers = first + a.positions(2).sliced(2, 0, width);
    const Exprs done = factor_panel(a.taken(2, numbers), first);
    const Expr right =
        reflected(a, vectors_in(done[0], numbers), conjugate(done[1]), Triangle::Lower);
    return Exprs{with_panel(a, done[0], where(a.positions(1) < first, a, right)),
                 with_panel(state[1], done[1], state[1])};
  };
  const Exprs found = repeat(covered / width, {whole, diagonal_of(whole).filled(0)}, take_panel);
  return {found[0].sliced(1, 0, matrix.size(1)).sliced(2, 0, matrix.size(2)),
          found[1].sliced(2, 0, steps)};
}

}  // namespace

Exprs householder_qr(const Expr& matrix) {
  const Expr scale = binade(magnitude(matrix).reduced(Fn::Max, {1}));
  const Exprs found = factor_scaled(matrix / scale * Reflection::kBestSize);
  const Expr is_in_r = matrix.positions(1) <= matrix.positions(2);
  return {where(is_in_r, found[0] * (1 / Reflection::kBestSize) * scale, found[0]), found[1]};
}

Expr householder_product(const Expr& reflectors, const Expr& factors,
                         const std::optional<Expr>& matrix) {
  const int64_t width = reflectors.size(2) <= kWidestWhole ? 1 : 32;
  const Size covered = round_up(factors.size(2), width);
  const auto last_first = [&](const Expr& trip, const Exprs& state) {
    const Expr numbers = trip.filled_with(covered - width) - trip * static_cast<double>(width) +
                         state[2].positions(2).sliced(2, 0, width);
    const Expr vectors = vectors_in(state[1].taken(2, numbers), numbers);
    const Expr own = state[2].taken(2, numbers);
    if (width > 1) return Exprs{reflected(state[0], vectors, own, Triangle::Upper)};
    return Exprs{state[0] -
                 vectors * (own * (conjugate(vectors) * state[0]).reduced(Fn::Add, {1}))};
  };
  const auto widened = [&](const Expr& x) {
    return x.sliced(2, 0, factors.size(2)).padded(2, 0, covered - factors.size(2));
  };
  return repeat(covered / width,
                {matrix.value_or(identity_like(reflectors)), widened(reflectors), widened(factors)},
                last_first)[0];
}

}  // namespace anygpu
