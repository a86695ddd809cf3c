// Operations whose results have sizes that depend on data. The host learns only the count.
#include "frontends/models/onnx/call.hpp"
#include "ops/compaction.hpp"
#include "ops/indexing.hpp"
#include "ops/sorting.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;

Expr flat(const Expr& x) { return x.reshaped({x.elements()}); }

Expr all_true_positions(C call, const Expr& mask) {
  return true_positions(mask, call.known(flat(mask).to(DType::S32).reduced(Fn::Add, {0})));
}

Expr gathered(const Expr& x, int64_t dim, const Expr& positions) {
  return Addressing::by_slice(x.shape(), positions, dim, Negatives::Outside, nullptr).take(x);
}

/// A row for each dimension.
Expr coordinates(const Expr& positions, const Shape& shape) {
  const Shape strides = strides_of(shape);
  return joined(mapped(sequence(std::ssize(shape)),
                       [&](int64_t dim) {
                         return unsqueezed(positions / static_cast<double>(strides[dim]) %
                                               static_cast<double>(shape[dim]),
                                           0);
                       }),
                0);
}

Data non_zero(C call) {
  const Expr positions = all_true_positions(call, !equal(call.wide(), 0));
  if (call.in().rank() == 0) return {call.number(0, DType::S64, {0, positions.elements()})};
  return {coordinates(positions, call.in().shape()).to(DType::S64)};
}

Data compress(C call) {
  const Expr x = call.has_attribute("axis") ? call.in() : flat(call.in());
  const int64_t dim = call.axis(x.rank(), 0);
  const Expr mask = call.of_rank(1, 1);
  return {gathered(
      x, dim, all_true_positions(call, mask.sliced(0, 0, std::min(mask.size(0), x.size(dim)))))};
}

Data unique(C call) {
  const Expr x = call.has_attribute("axis") ? call.in() : flat(call.in());
  const int64_t dim = call.axis(x.rank(), 0);
  const int64_t length = x.size(dim);
  const Expr rows = reshaped(move_axis(x.to(computed_as(x.dtype())), dim, 0), {length, -1});
  const Expr line = flat(rows.positions(0));
  // Stable sorts, from the last column to the first.
  const Expr order =
      repeat(rows.size(1), {line, rows}, [](const Expr& counter, const Exprs& state) {
        const Expr column =
            flat(state[1].taken(1, static_cast<double>(state[1].size(1) - 1) - counter));
        return Exprs{state[0].taken(0, sorted(column.taken(0, state[0]), 0, false)[1])};
      })[0];
  const Expr in_order = gathered(rows, 0, order);
  const Expr differs =
      flat((!equal(in_order, in_order.padded(0, 1, -1))).to(DType::S32).reduced(Fn::Max, {1})) > 0;
  const Expr is_first = differs | equal(line, 0);
  const Expr starts = all_true_positions(call, is_first);
  const int64_t count = starts.elements();
  Expr firsts = gathered(order, 0, starts);
  Expr counts = count == 0 ? starts
                           : joined({starts.sliced(0, 1, count),
                                     call.number(static_cast<double>(length), DType::S32, {1})},
                                    0) -
                                 starts;
  Expr inverse =
      placed(running_total(is_first.to(DType::S32), Fn::Add, 0) - 1, order, order.filled(0));
  if (!call.flag("sorted", true) && count > 0) {
    const Exprs by_first = sorted(firsts, 0, false);
    firsts = by_first[0];
    counts = counts.taken(0, by_first[1]);
    inverse = placed(firsts.positions(0), by_first[1], firsts.filled(0)).taken(0, inverse);
  }
  return {gathered(x, dim, firsts), firsts.to(DType::S64), inverse.to(DType::S64),
          counts.to(DType::S64)};
}

/// The low and the high corner's two coordinates, each as [batch, 1, boxes].
Exprs corners(C call) {
  const Expr boxes = call.of_rank(0, 3).to(DType::F32);
  const Exprs given = mapped(
      sequence(4), [&](int64_t i) { return boxes.sliced(2, i, i + 1).transposed({0, 2, 1}); });
  if (call.flag("center_point_box"))
    return {given[0] - given[2] / 2, given[1] - given[3] / 2, given[0] + given[2] / 2,
            given[1] + given[3] / 2};
  return {smaller(given[0], given[2]), smaller(given[1], given[3]), larger(given[0], given[2]),
          larger(given[1], given[3])};
}

Expr intersection_over_union(const Exprs& a, const Exprs& b) {
  const auto area = [](const Exprs& box) {
    return larger(box[2] - box[0], 0) * larger(box[3] - box[1], 0);
  };
  const Expr common =
      area({larger(a[0], b[0]), larger(a[1], b[1]), smaller(a[2], b[2]), smaller(a[3], b[3])});
  return where(common > 0, common / (area(a) + area(b) - common), 0);
}

/// In each trip, every class takes its best box that is left, and drops those that overlap it.
Data non_max_suppression(C call) {
  const Expr scores = call.of_rank(1, 3).to(DType::F32);
  require(call.of_rank(0, 3).shape() == Shape{scores.size(0), scores.size(2), 4},
          "the boxes do not fit the scores");
  const int64_t most = std::min<int64_t>(call.known(2, 0), scores.size(2));
  if (most <= 0 || scores.elements() == 0) return {call.number(0, DType::S64, {0, 3})};
  const auto setting = [&](size_t input, double otherwise) {
    return call.has(input) ? call.in(input).reshaped({}) : call.number(otherwise, DType::F32);
  };
  const Shape slots{scores.size(0), scores.size(1), most};
  const Exprs start{call.number(0, DType::S32), scores > setting(4, -INFINITY),
                    call.number(-1, DType::S32, slots), scores, setting(3, 0)};
  const Expr chosen = repeat_while(
      concat(start, corners(call)),
      [&](const Exprs& state) { return state[1] & (state[0] < static_cast<double>(most)); },
      [](const Exprs& state) {
        const Expr& is_left = state[1];
        const Exprs best = extreme(where(is_left, state[3], -INFINITY), Fn::Max, 2);
        const Expr index = unsqueezed(best[1], 2);
        const Expr is_found = unsqueezed(best[0], 2) > -INFINITY;
        const Exprs boxes = sublist(state, 5);
        const Exprs box = mapped(
            boxes, [&](const Expr& side) { return side.spread(is_left.shape()).taken(2, index); });
        return Exprs{state[0] + 1,
                     is_left & (!equal(is_left.positions(2), index)) &
                         (intersection_over_union(boxes, box) <= state[4]),
                     where(is_found & equal(state[2].positions(2), state[0]), index, state[2])};
      })[2];
  const Expr positions = all_true_positions(call, chosen >= 0);
  const Expr rows = joined({coordinates(positions, slots).sliced(0, 0, 2),
                            unsqueezed(gathered(flat(chosen), 0, positions), 0)},
                           0);
  return {rows.transposed({1, 0}).to(DType::S64)};
}

}  // namespace

Lowerings selection_lowerings() {
  return {{"NonZero", non_zero},
          {"Compress", compress},
          {"Unique", unique},
          {"NonMaxSuppression", non_max_suppression}};
}

}  // namespace anygpu::onnx
