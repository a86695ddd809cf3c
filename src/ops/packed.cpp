#include "ops/packed.hpp"

#include "ops/movement.hpp"

namespace anygpu {

Expr unpacked_codes(const Expr& words, int64_t bits, BitOrder order) {
  const int64_t count = bits_of(words.dtype()) / bits;
  if (count == 1) return words.to(DType::U32);
  const int64_t last = words.rank() - 1;
  const Expr repeated = for_each_in_block(words, last, count, words.size(last) * count);
  const Index place = axes_of(repeated.shape())[last] % count;
  const Index shift = (order == BitOrder::LowFirst ? place : count - 1 - place) * bits;
  return repeated.to(DType::U32) >>
             words.with(iota(words.graph(), {DType::U32, repeated.shape()}, shift)) &
         static_cast<double>((int64_t{1} << bits) - 1);
}

/// GPUs convert integers slowly, and shifts count too. So a code stays where it is in its half of
/// the word, under the exponent of the power of two that makes its lowest bit worth 1.
Expr unpacked_minus(const Expr& words, int64_t bits, const Operand& zero) {
  const int64_t count = bits_of(words.dtype()) / bits;
  const int64_t last = words.rank() - 1;
  const Expr repeated = for_each_in_block(words, last, count, words.size(last) * count);
  const Index lowest = axes_of(repeated.shape())[last] % count * bits;
  const auto numbers = [&](const Index& index) {
    return words.with(iota(words.graph(), {DType::U32, repeated.shape()}, index));
  };
  const Expr mask = repeated.to(DType::U32).filled(static_cast<double>((1 << bits) - 1))
                    << numbers(lowest % 16);
  const Expr power = numbers(150 - lowest % 16) << 23;
  const Expr raised = (repeated.to(DType::U32) >> numbers(lowest / 16 * 16) & mask) | power;
  return raised.bits_as(DType::F32) - (power.bits_as(DType::F32) + zero);
}

Expr for_each_in_block(const Expr& given, int64_t dim, int64_t block, Size size) {
  Shape shape = given.shape();
  shape.at(dim) = size;
  Coordinates at = axes_of(shape);
  at[dim] = at[dim] / block;
  return given.with(view(given.graph(), given.value(), shape, {at}));
}

Expr times_unpacked(const Expr& x, const Expr& weights) {
  const Expr factors = x.size(0).is_plain() && x.size(0) == 1 ? weights : weights.to(x.dtype());
  return x.with(contract(x.graph(), x.to(factors.dtype()).value(), factors.value(),
                         {{0, 2}, {1, 2}, {0, 1}}, DType::F32));
}

}  // namespace anygpu
