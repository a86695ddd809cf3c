#include "ops/lu.hpp"

#include "ops/complex.hpp"
#include "ops/layers.hpp"
#include "ops/linear_algebra.hpp"

// A loop over panels of columns. Every trip has the same shapes, and masks what is done already, so
// a matrix of any size takes the same few kernels.

namespace anygpu {
namespace {

/// Of a taller panel. Each column takes its own copies of these through their steps.
constexpr int64_t kColumnsInOneLaunch = 4;

Expr swapped(const Expr& row, const Expr& a, const Expr& b) {
  return where(equal(row, a), b, where(equal(row, b), a, row));
}

/// One column's step, in a panel that is transposed: [batch, columns, rows].
class Elimination {
 public:
  /// The column is the panel's `number`, and meets the diagonal in row `head`.
  Elimination(const Expr& column, const Expr& number, const Expr& head, Size steps)
      : number_(number),
        head_(head),
        row_(column.positions(2)),
        best_(head),
        source_(head),
        factors_(head) {
    const Expr sizes = magnitude(real_part(column)) + magnitude(imag_part(column));
    // Columns of padding swap nothing.
    const Expr is_candidate =
        where(head < head.filled_with(steps), row_ >= head, equal(row_, head));
    best_ = extreme(where(is_candidate, sizes, -1), Fn::Max, 2)[1].reshaped(
        {column.size(0), column.size(1), 1});
    source_ = swapped(row_, head, best_);
    const Expr pivot = column.taken(2, best_);
    factors_ = column.taken(2, source_) / where(equal(pivot, 0), 1, pivot);
  }

  const Expr& best() const { return best_; }

  /// What becomes of the columns with the numbers `k`.
  Expr applied_to(const Expr& columns, const Expr& k) const {
    const Expr a = columns.taken(2, source_);
    return where((row_ > head_) & (k >= number_),
                 where(equal(k, number_), factors_, a - factors_ * columns.taken(2, best_)), a);
  }

 private:
  Expr number_, head_, row_, best_, source_, factors_;
};

/// The panel's first column is the matrix's `first`. Gives its factors, and its swaps as a column.
Exprs factor_panel(const Expr& panel, const Expr& first, Size columns, Size steps) {
  // If each column finds the pivots for itself, a trip is one launch.
  const bool is_tall = (panel.size(1) * panel.size(2)).hint() > kMostInOneKernel;
  const Shape searched{panel.size(0), is_tall ? panel.size(1) : Size(1), panel.size(2)};
  const int64_t at_once = is_tall ? std::gcd(columns.divisor(), kColumnsInOneLaunch) : 1;
  const auto eliminate = [&](const Expr& trip, const Exprs& state) {
    const auto number = [&](int64_t i) {
      return trip * static_cast<double>(at_once) + static_cast<double>(i);
    };
    const Expr k = state[0].positions(1);
    Exprs next = mapped(sequence(at_once),
                        [&](int64_t i) { return state[0].taken(1, number(i)).spread(searched); });
    Exprs now = sublist(state, 0, 2);
    for (int64_t i = 0; i < at_once; ++i) {
      const Elimination step(next[i], number(i), state[2] + number(i), steps);
      now = {step.applied_to(now[0], k), where(equal(k, number(i)), step.best(), now[1])};
      for (int64_t later = i + 1; later < at_once; ++later)
        next[later] = step.applied_to(next[later], number(later));
    }
    return now;
  };
  const Expr no_swaps = first.filled(0).spread({panel.size(0), panel.size(1), 1});
  const Exprs done = repeat(columns / at_once, {panel, no_swaps, first}, eliminate);
  return {done[0], done[1].sliced(1, 0, columns)};
}

/// Where each row has come from, after swaps of the rows from `first` on.
Expr order_after(const Expr& swaps, const Expr& first, Size rows) {
  const Shape shape{swaps.size(0), 1, rows};
  const Expr order = swaps.with(iota(swaps.graph(), {DType::S32, shape}, axes_of(shape)[2]));
  return repeat(swaps.size(2), {order, swaps, first}, [](const Expr& trip, const Exprs& state) {
    const Expr j = trip.filled_with(state[1].size(2) - 1) - trip;
    return Exprs{swapped(state[0], state[2] + j, state[1].taken(2, j))};
  })[0];
}

}  // namespace

Exprs pivoted_lu(const Expr& matrix) {
  const Size steps = std::min(matrix.size(1), matrix.size(2));
  const Expr zero = matrix.with(splat(matrix.graph(), {DType::S32, 0}, {}));
  if (matrix.size(2) <= kWidestWhole)
    return mapped(factor_panel(transposed(matrix), zero, steps, steps), transposed);

  const int64_t width = steps.hint() > 512 && bytes_of(matrix.dtype()) == 4 ? 64 : 16;
  const Size covered = round_up(steps, width);
  // A panel's product is subtracted in the next trip, so that two matrices take turns.
  const auto take_panel = [&](const Expr& number, const Exprs& state) {
    const Expr first = number * static_cast<double>(width);
    const Expr i = state[0].positions(1);
    const Expr k = state[0].positions(2);
    const auto in_panel = [&](const Expr& at) {
      return (at >= first) & (at < first + static_cast<double>(width));
    };
    const Expr product = matrix_product(transposed(state[2]), transposed(state[3]));
    const Expr updated = where(smaller(i, k) < first, state[0], state[0] - product).stored();
    const Expr lines = first + i.sliced(1, 0, width);
    const Exprs done = factor_panel(transposed(updated).taken(1, lines), first, width, steps);
    const Expr panel = transposed(done[0]);
    const Expr a =
        updated.taken(1, transposed(order_after(transposed(done[1]), first, updated.size(1))));
    const Expr top =
        solve_triangular(panel.taken(1, lines), a.taken(1, lines), Triangle::Lower, Diagonal::Ones);
    const Expr right = where(in_panel(i), top.taken(1, i - first), a);
    const Expr step = state[1].positions(2);
    return Exprs{where(k < first, a, where(in_panel(k), panel.taken(2, k - first), right)),
                 where(in_panel(step), transposed(done[1]).taken(2, step - first), state[1]),
                 done[0], transposed(top)};
  };
  const Expr square = padded_to_square(matrix, covered);
  const auto zeros = [&](Size rows, Size columns) {
    return zero.to(matrix.dtype()).spread({matrix.size(0), rows, columns});
  };
  const Exprs found = repeat(covered / width,
                             {square, zero.spread({matrix.size(0), 1, covered}),
                              zeros(width, square.size(1)), zeros(square.size(2), width)},
                             take_panel);
  return {found[0].sliced(1, 0, matrix.size(1)).sliced(2, 0, matrix.size(2)),
          found[1].sliced(2, 0, steps)};
}

Expr order_of_rows(const Expr& swaps, Size rows) {
  return order_after(swaps, swaps.with(splat(swaps.graph(), {DType::S32, 0}, {})), rows);
}

}  // namespace anygpu
