#include "ops/radix.hpp"

#include <cmath>

#include "ops/indexing.hpp"
#include "ops/layers.hpp"
#include "ops/movement.hpp"

// A radix sort, from the lowest digit up. A key is packed with a word, and they are laid out
// as [rows, tiles, tile]. A pass sorts each tile by the digit, and then moves each run of equal
// digits as a whole, so that neighbours stay together on their way through memory.

namespace anygpu {
namespace {

constexpr int64_t kTile = DigitOrder::kLength;
constexpr int64_t kDigits = 1 << DigitOrder::kBits;

Expr digit_of(const Expr& packed, const Expr& pass) {
  const Expr shift = (pass * DigitOrder::kBits).to(DType::U32);
  return ((packed >> 32).to(DType::U32) >> shift & (kDigits - 1)).bits_as(DType::S32);
}

Expr with_tiles_sorted(const Expr& packed, const Expr& pass) {
  const Shape lines{packed.size(0) * packed.size(1), kTile, 1};
  const Expr digits = digit_of(packed, pass).bits_as(DType::U32).reshaped(lines);
  const Expr order =
      packed.with(packed.graph().add(DigitOrder{}, {digits.value()}, {DType::S32, lines}));
  return packed.taken(2, order.reshaped(packed.shape())).stored();
}

/// For each digit and one more: how many keys of the tile have a smaller one.
Expr starts_of_runs(const Expr& sorted, const Expr& pass) {
  const Shape shape{sorted.size(0), sorted.size(1), kDigits + 1};
  const Expr digit = sorted.with(iota(sorted.graph(), {DType::S32, shape}, axes_of(shape)[2]));
  const auto is_smaller = [&](const Expr& at) {
    return digit_of(sorted.taken(2, at), pass) < digit;
  };
  Expr start = digit.filled(0);
  for (int64_t step = kTile / 2; step > 0; step /= 2) {
    const Expr tried = start + static_cast<double>(step);
    start = where(is_smaller(tried - 1), tried, start);
  }
  return (start + is_smaller(start).to(DType::S32)).stored();
}

Expr moved(const Expr& packed, const Expr& pass) {
  const Expr sorted = with_tiles_sorted(packed, pass);
  const Expr totals = running_total(starts_of_runs(sorted, pass), Fn::Add, 1);
  const Expr digit = digit_of(sorted, pass);
  const Size tiles = packed.size(1);
  // Before a key come the smaller digits of later tiles, those that are not larger of earlier
  // tiles, and all that is before it in its own.
  const Expr of_later = totals.sliced(1, tiles - 1, tiles).taken(2, digit) - totals.taken(2, digit);
  const Expr of_earlier = totals.padded(1, 1, -1).taken(2, digit + 1);
  const Expr place = of_later + of_earlier + sorted.positions(2);

  Graph& graph = packed.graph();
  const Range places{0, tiles * kTile - 1};
  const Index at = Index::variable(3, places);
  const Scatter op{{{axes_of(packed.shape())[0], at / kTile, at % kTile}, {}, {places}}};
  return packed.with(graph.add(op, {packed.value(), sorted.value(), place.value()},
                               {graph.type(packed.value())}, {overwriting_region(DType::U64)})[0]);
}

}  // namespace

Exprs sort_by_digits(const Expr& keys, const Expr& words, int bits) {
  const Size rows = keys.size(0);
  const Size length = keys.size(1);
  const Size tiles = ceil_div(length, kTile);
  const Expr packed = keys.to(DType::U64) << 32 | words.to(DType::U64);
  const Value largest = splat(keys.graph(), Scalar::of(DType::U64, INFINITY), {});
  const Expr filled =
      keys.with(pad(keys.graph(), packed.value(), {{}, {0, tiles * kTile - length}}, largest));
  const Expr sorted =
      repeat(ceil_div(bits, DigitOrder::kBits), {filled.reshaped({rows, tiles, kTile})},
             [](const Expr& pass, const Exprs& now) { return Exprs{moved(now[0], pass)}; })[0];
  const Expr line = sorted.reshaped({rows, tiles * kTile}).sliced(1, 0, length);
  return {(line >> 32).to(DType::U32), line.to(DType::U32)};
}

Expr order_by_digits(const Expr& keys, int bits) {
  return sort_by_digits(keys, keys.positions(1).to(DType::U32), bits)[1].to(DType::S32);
}

}  // namespace anygpu
