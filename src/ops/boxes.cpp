#include "ops/boxes.hpp"

#include "ops/indexing.hpp"

namespace anygpu {
namespace {

/// One group decides on so many boxes. The length is fixed, so that one kernel serves all counts.
constexpr int64_t kBlock = 1024;
/// A trip decides on so many, which are the bits of a word from the highest down.
constexpr int64_t kWord = 32;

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

Expr bit_of(const Expr& box) { return (box.filled(1) << (!box & (kWord - 1))).bits_as(DType::U32); }

/// Takes the boxes that stay so far, and a box's bit together with those of the boxes that hide it.
Graph admitting() {
  Graph region;
  const Expr staying(region, region.add_parameter({DType::U32, {}}));
  const Expr next(region, region.add_parameter({DType::U32, {}}));
  region.results = {
      where(equal(staying & next, 0), staying | (next & (0 - next)), staying).value()};
  return region;
}

/// `stays` is [1, kBlock]. Only the first `count` boxes of the block need hide any.
Expr within_block(const Expr& block, const Expr& stays, Size count, const Expr& threshold) {
  const Size words = ceil_div(count, kWord);
  const Expr overlaps = overlap(block.sliced(0, 0, words * kWord), block) > threshold;
  const Expr hider = overlaps.positions(0);
  const Expr hiders = where(overlaps & (hider < overlaps.positions(1)), bit_of(hider), 0)
                          .reshaped({words, kWord, kBlock})
                          .reduced(Fn::Add, {1})
                          .reshaped({words, kBlock});
  const auto trip = [](const Expr& word, const Exprs& now) {
    Graph& graph = word.graph();
    const Expr hidden_by = now[1].taken(0, word);
    const Expr box = word * kWord + now[0].positions(1).sliced(1, 0, kWord);
    const Expr terms =
        where(now[0].taken(1, box), hidden_by.taken(1, box) | bit_of(box), 0).stored();
    const Value staying = reduce(graph, {terms.value()}, {splat(graph, {DType::U32, 0}, {})},
                                 {.dims = {0, 1}, .ordered = true}, admitting())[0];
    return Exprs{now[0] & equal(hidden_by & word.with(staying), 0)};
  };
  return repeat(words, {stays, hiders}, trip)[0];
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
