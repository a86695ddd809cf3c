#include "ops/packed.hpp"
#include "frontends/torch/aten/call.hpp"
#include "ops/movement.hpp"

// Products with packed weights.

namespace anygpu::aten {
namespace {

/// Checkpoints hold int4 weights in the order that PyTorch's GPU kernel reads, so we keep to it.
/// Seen as [n / 8, k / (32 * words), 8, 4, words], each word has eight codes of one row. With k =
/// 32 * word + 8 * pair + 2 * quarter + e, the code is number 4 * e + pair of that word.
struct Int4Layout {
  explicit Int4Layout(const Shape& packed) : n(8 * packed[0]), outer(packed[1]), words(packed[3]) {}

  Size k() const { return 32 * outer * words; }
  /// [rows, k] as [rows, outer, quarter, word, pair, e].
  Expr in_order_of_words(const Expr& x) const {
    return x.reshaped({x.size(0), outer, words, 4, 4, 2}).transposed({0, 1, 4, 2, 3, 5});
  }

  Size n;
  Size outer;
  Size words;
};

Exprs pack_int4(Call& call) {
  const Int4Layout layout(call.result().shape);
  const Expr given = unpacked_codes(call.tensor(), 4, BitOrder::HighFirst);
  const Expr codes = layout.in_order_of_words(given.padded(0, 0, layout.n - given.size(0)));
  const Expr shifts = (codes.positions(5) * 16 + codes.positions(4) * 4).to(DType::U32);
  const Expr words = (codes << shifts).reduced(Fn::Add, {4, 5}).bits_as(DType::S32);
  return {
      words.reshaped({layout.n / 8, 8, layout.outer, 4 * layout.words}).transposed({0, 2, 1, 3})};
}

Exprs int4_product(Call& call) {
  const Int4Layout layout(call.shape("mat2"));
  const Expr x = call.tensor();
  const Size n = layout.n;
  const Size k = layout.k();
  const int64_t group = call.integer("qGroupSize");
  const Expr given = call.wide("qScaleAndZeros");
  require(x.size(1) == k && group > 0 && given.size(0) * group == k && given.size(1) == n &&
              given.size(2) == 2,
          "the weights are {} by {}, which the input or the scales do not fit", n, k);
  const Expr words = call.tensor("mat2")
                         .bits_as(DType::U32)
                         .reshaped({n / 8, layout.outer, 8, 4 * layout.words})
                         .transposed({0, 2, 1, 3})
                         .reshaped({n, k / 8});
  const Expr codes = unpacked_minus(words, 4, 8).reshaped({n, layout.outer, 4, layout.words, 2, 4});
  const auto weights_of = [&](const Expr& ordered,
                              const std::function<Expr(const Expr&)>& arrange) {
    const auto spread = [&](int64_t part) {
      const Expr blocks =
          given.sliced(2, part, part + 1).reshaped({given.size(0), n}).transposed({1, 0});
      return arrange(for_each_in_block(blocks, 1, group, k));
    };
    return ordered.reshaped({n, k}) * spread(0) + spread(1);
  };
  if (x.size(0) > 1)
    return {times_unpacked(x, weights_of(codes.transposed({0, 1, 3, 5, 2, 4}), std::identity()))};
  // One row is cheaper to reorder than the weights.
  const auto arrange = [&](const Expr& rows) {
    return layout.in_order_of_words(rows).reshaped(rows.shape());
  };
  return {times_unpacked(arrange(x), weights_of(codes.transposed({0, 1, 2, 3, 5, 4}), arrange))};
}

Exprs look_up_codes(Call& call) {
  const Size count = call.result().elements();
  const Expr bytes = call.tensor("packed");
  const Expr codes =
      unpacked_codes(bytes.reshaped({bytes.elements()}), call.integer("bits"), BitOrder::HighFirst);
  const Expr scales = call.tensor("scales").to(DType::F32);
  const int64_t block = call.integer("block");
  require(block > 0 && count <= codes.size(0) && count <= scales.elements() * block,
          "the codes or the scales are too few");
  return {
      call.tensor("table").to(DType::F32).taken(0, codes.sliced(0, 0, count).bits_as(DType::S32)) *
      for_each_in_block(scales.reshaped({scales.elements()}), 0, block, count)};
}

}  // namespace

Lowerings packed_lowerings() {
  return {{"_convert_weight_to_int4pack", pack_int4},
          {"_weight_int4pack_mm", int4_product},
          {"look_up_codes", look_up_codes}};
}

}  // namespace anygpu::aten
