#include "ops/boxes.hpp"

#include "ops/indexing.hpp"

namespace anygpu {
namespace {

/// One group decides on so many boxes, one after the other. The length is fixed, so that one kernel
/// serves all counts.
constexpr int64_t kBlock = 1024;

/// [first's boxes, second's boxes].
Expr overlap(const Expr& first, const Expr& second) {
  const auto sides = [](const Expr& boxes, const Shape& shape) {
    return mapped(sequence(4),
                  [&](int64_t i) { return boxes.sliced(1, i, i + 1).reshaped(shape); });
  };
  const Exprs a = sides(first, {first.size(0), 1});
  const Exprs b = sides(second, {1, second.size(0)});
  const auto area = [](const Exprs& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const auto shared = [&](size_t axis) {
    return larger(smaller(a[axis + 2], b[axis + 2]) - larger(a[axis], b[axis]), 0);
  };
  const Expr common = shared(0) * shared(1);
  return common / (area(a) + area(b) - common);
}

/// `stays` is [1, kBlock]. Only the first `count` boxes of the block hide any.
Expr within_block(const Expr& block, const Expr& stays, Size count, const Expr& threshold) {
  const auto trip = [](const Expr& number, const Exprs& now) {
    const Expr hides = now[0].taken(1, number) & now[1].taken(0, number);
    return Exprs{now[0] & !(hides & (now[0].positions(1) > number))};
  };
  return repeat(count, {stays, overlap(block.sliced(0, 0, count), block) > threshold}, trip)[0];
}

}  // namespace

Expr staying_boxes(const Expr& boxes, const Expr& threshold) {
  const Size count = boxes.size(0);
  const auto truths = [&](Size length, double value) {
    return boxes.with(splat(boxes.graph(), Scalar::of(DType::Pred, value), {1, length}));
  };
  const auto result = [&](const Expr& stays) {
    return stays.sliced(1, 0, count).reshaped({count});
  };
  if (count <= kBlock) {
    return result(
        within_block(boxes.padded(0, 0, kBlock - count), truths(kBlock, 1), count, threshold));
  }
  const Size blocks = ceil_div(count, kBlock);
  const auto trip = [](const Expr& number, const Exprs& now) {
    const Expr& stays = now[0];
    const Expr& all = now[1];
    const Expr start = number * kBlock;
    const Value zero = start.filled(0).value();
    const Expr block =
        all.with(dynamic_slice(all.graph(), all.value(), {start.value(), zero}, {kBlock, 4}));
    const Expr is_hidden =
        ((overlap(block, all) > now[2]) & stays).to(DType::S32).reduced(Fn::Max, {1});
    const Expr found =
        within_block(block, equal(is_hidden, 0).reshaped({1, kBlock}), kBlock, now[2]);
    return Exprs{stays.with(
        dynamic_update_slice(all.graph(), stays.value(), found.value(), {zero, start.value()}))};
  };
  return result(repeat(
      blocks, {truths(blocks * kBlock, 0), boxes.padded(0, 0, blocks * kBlock - count), threshold},
      trip)[0]);
}

}  // namespace anygpu
