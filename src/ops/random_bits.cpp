#include "ops/random_bits.hpp"

#include <array>
#include <cmath>
#include <numbers>

#include "base/error.hpp"

namespace anygpu {
namespace {

Expr low(const Expr& wide) { return wide.to(DType::U32); }
Expr high(const Expr& wide) { return low(wide >> 32); }
Expr both(const Expr& low, const Expr& high) {
  return low.to(DType::U64) | high.to(DType::U64) << 32;
}

Expr word(const Expr& state, int64_t number) {
  require(state.dtype() == DType::U64 && state.shape().size() == 1,
          "a generator's state is a list of u64");
  return state.sliced(0, number, number + 1).reshaped({});
}

Expr count_from(const Expr& first, const Shape& shape) {
  return first +
         first.with(iota(first.graph(), {DType::U64, shape}, flatten(axes_of(shape), shape)));
}

Expr as_type(const Expr& bits, DType dtype) {
  return bits.to(integer_type(bytes_of(dtype), false)).bits_as(dtype);
}

Exprs threefry(const Expr& key, const Expr& counter) {
  constexpr std::array rotations{13, 15, 26, 6, 17, 29, 16, 24};
  const Exprs keys{low(key), high(key), low(key) ^ high(key) ^ 0x1BD11BDA};
  Expr a = low(counter) + keys[0];
  Expr b = high(counter) + keys[1];
  for (int round = 0; round < 20; ++round) {
    const int rotation = rotations.at(round % 8);
    a = a + b;
    b = (b << rotation | b >> (32 - rotation)) ^ a;
    if (round % 4 != 3) continue;
    const int injection = round / 4 + 1;
    a = a + keys[injection % 3];
    b = b + keys[(injection + 1) % 3] + injection;
  }
  return {a, b};
}

Exprs philox(const Expr& key, Exprs words) {
  Expr key_low = low(key);
  Expr key_high = high(key);
  for (int round = 0; round < 10; ++round) {
    const Expr first = words[0].to(DType::U64) * 0xD2511F53;
    const Expr second = words[2].to(DType::U64) * 0xCD9E8D57;
    words = {high(second) ^ words[1] ^ key_low, low(second), high(first) ^ words[3] ^ key_high,
             low(first)};
    key_low = key_low + 0x9E3779B9;
    key_high = key_high + 0xBB67AE85;
  }
  return words;
}

Expr next_state(const Exprs& words) {
  return joined(mapped(words, [](const Expr& one) { return one.reshaped({1}); }), 0);
}

}  // namespace

Exprs threefry_words(const Expr& key, const Expr& first, const Shape& shape) {
  return threefry(key, count_from(first, shape));
}

Exprs threefry_bits(const Expr& state, const Type& type) {
  const Expr key = word(state, 0);
  const Expr counter = word(state, 1);
  const auto after = [&](const Shape& used) {
    const Expr next = next_state({key, counter + static_cast<double>(product(used))});
    return joined({next, state.sliced(0, 2, state.size(0))}, 0);
  };
  if (bytes_of(type.dtype) == 8) {
    const Exprs words = threefry(key, count_from(counter, type.shape));
    return {after(type.shape), as_type(both(words[0], words[1]), type.dtype)};
  }
  // A counter's two words are neighbours along the first even dimension, or else the largest.
  Shape shape = type.shape.empty() ? Shape{1} : type.shape;
  auto split = std::ranges::find_if(shape, [](int64_t size) { return size % 2 == 0; });
  if (split == shape.end()) split = std::ranges::max_element(shape);
  const int64_t dim = split - shape.begin();
  const int64_t size = std::exchange(*split, round_up(*split, 2));
  const Shape half =
      concat(concat(sublist(shape, 0, dim), {*split / 2, 1}), sublist(shape, dim + 1));
  const Expr bits = joined(threefry(key, count_from(counter, half)), dim + 1).reshaped(shape);
  return {after(half), as_type(bits.sliced(dim, 0, size).reshaped(type.shape), type.dtype)};
}

Exprs philox_bits(const Expr& state, const Type& type) {
  const Expr key = word(state, 0);
  const Expr lower = word(state, 1);
  const bool is_long = state.size(0) > 2;
  const Expr upper = word(state, is_long ? 2 : 0);
  const auto carried = [&](const Expr& sum) { return upper + (sum < lower).to(DType::U64); };

  const int64_t each_gives = bytes_of(type.dtype) == 8 ? 2 : 4;
  const int64_t counters = ceil_div(type.elements(), each_gives);
  const Expr counter = count_from(lower, {counters, 1});
  const Expr above = carried(counter);
  Exprs words = philox(key, {low(counter), high(counter), low(above), high(above)});
  if (each_gives == 2) words = {both(words[0], words[1]), both(words[2], words[3])};
  const Expr bits = joined(words, 1).reshaped({counters * each_gives});

  const Expr next = lower + static_cast<double>(counters);
  return {next_state(is_long ? Exprs{key, next, carried(next)} : Exprs{key, next}),
          as_type(bits.sliced(0, 0, type.elements()).reshaped(type.shape), type.dtype)};
}

Expr unit_interval(const Exprs& words, DType dtype) {
  if (dtype == DType::F64)
    return ((words[0].to(DType::U64) << 32 | words[1].to(DType::U64)) >> 11).to(dtype) * 0x1p-53;
  const int bits = is_half(dtype) ? 8 + 3 * static_cast<int>(dtype == DType::F16) : 24;
  return (words[0] >> (32 - bits)).to(DType::F32) * std::ldexp(1.0, -bits);
}

/// Box and Muller's.
Expr standard_normal(const Exprs& words, DType dtype) {
  const Expr radius = root(-2 * apply(Fn::Log, {(words[0].to(dtype) + 0.5) * 0x1p-32}));
  return radius * apply(Fn::Cos, {words[1].to(dtype) * (0x1p-31 * std::numbers::pi)});
}

}  // namespace anygpu
