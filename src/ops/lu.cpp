#include "ops/lu.hpp"

#include "ops/complex.hpp"
#include "ops/layers.hpp"
#include "ops/linear_algebra.hpp"

// A loop over panels of columns. Every trip has the same shapes, and masks what is done already, so
// a matrix of any size takes the same few kernels.

namespace anygpu {
namespace {

/// The panel of such a matrix is all of it.
constexpr int64_t kWidestWhole = 48;
/// So many elements of a panel fit twice into local memory.
constexpr int64_t kMostInOneKernel = 4096;

Expr swapped(const Expr& row, const Expr& a, const Expr& b) {
  return where(equal(row, a), b, where(equal(row, b), a, row));
}

/// The panel is transposed, [batch, columns, rows], and its first column is the matrix's `first`.
/// Gives its factors, and its swaps as a column.
Exprs factor_panel(const Expr& panel, const Expr& first, Size columns, Size steps) {
  // If each column finds the pivot for itself, a trip is one launch.
  const bool is_tall = (panel.size(1) * panel.size(2)).hint() > kMostInOneKernel;
  const Shape searched{panel.size(0), is_tall ? panel.size(1) : Size(1), panel.size(2)};
  const auto eliminate = [&](const Expr& j, const Exprs& state) {
    const Expr i = state[0].positions(2);
    const Expr k = state[0].positions(1);
    const Expr head = state[2] + j;
    const Expr candidates = state[0].taken(1, j).spread(searched);
    const Expr sizes = magnitude(real_part(candidates)) + magnitude(imag_part(candidates));
    // Columns of padding swap nothing.
    const Expr is_candidate = where(head < head.filled_with(steps), i >= head, equal(i, head));
    const Expr best = extreme(where(is_candidate, sizes, -1), Fn::Max, 2)[1].reshaped(
        {searched[0], searched[1], 1});
    const Expr source = swapped(i, head, best);
    const Expr a = state[0].taken(2, source);
    const Expr row = state[0].taken(2, best);
    const Expr pivot = candidates.taken(2, best);
    const Expr factors = candidates.taken(2, source) / where(equal(pivot, 0), 1, pivot);
    return Exprs{where((i > head) & (k >= j), where(equal(k, j), factors, a - factors * row), a),
                 where(equal(k, j), best, state[1])};
  };
  const Expr no_swaps = first.filled(0).spread({panel.size(0), panel.size(1), 1});
  const Exprs done = repeat(columns, {panel, no_swaps, first}, eliminate);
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
  const auto flipped = [](const Expr& x) { return x.transposed({0, 2, 1}); };
  if (matrix.size(2) <= kWidestWhole)
    return mapped(factor_panel(flipped(matrix), zero, steps, steps), flipped);

  const int64_t width = steps.hint() > 512 && bytes_of(matrix.dtype()) == 4 ? 64 : 16;
  const Size covered = round_up(steps, width);
  const auto take_panel = [&](const Expr& number, const Exprs& state) {
    const Expr first = number * static_cast<double>(width);
    const Expr i = state[0].positions(1);
    const Expr k = state[0].positions(2);
    const auto in_panel = [&](const Expr& at) {
      return (at >= first) & (at < first + static_cast<double>(width));
    };
    const Expr lines = first + i.sliced(1, 0, width);
    const Exprs done = factor_panel(flipped(state[0]).taken(1, lines), first, width, steps);
    const Expr panel = flipped(done[0]);
    const Expr a =
        state[0].taken(1, flipped(order_after(flipped(done[1]), first, state[0].size(1))));
    const Expr top =
        solve_triangular(panel.taken(1, lines), a.taken(1, lines), Triangle::Lower, Diagonal::Ones);
    const Expr right = where(
        i < first, a, where(in_panel(i), top.taken(1, i - first), a - matrix_product(panel, top)));
    const Expr step = state[1].positions(2);
    return Exprs{where(k < first, a, where(in_panel(k), panel.taken(2, k - first), right)),
                 where(in_panel(step), flipped(done[1]).taken(2, step - first), state[1])};
  };
  const Exprs found = repeat(
      covered / width,
      {padded_to_square(matrix, covered), zero.spread({matrix.size(0), 1, covered})}, take_panel);
  return {found[0].sliced(1, 0, matrix.size(1)).sliced(2, 0, matrix.size(2)),
          found[1].sliced(2, 0, steps)};
}

Expr order_of_rows(const Expr& swaps, Size rows) {
  return order_after(swaps, swaps.with(splat(swaps.graph(), {DType::S32, 0}, {})), rows);
}

}  // namespace anygpu
