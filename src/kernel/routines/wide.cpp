#include "kernel/routines/wide.hpp"

#include <array>

namespace anygpu::routines {
namespace {

using enum DType;

/// Of the float whose bits have that type.
struct Format {
  explicit Format(DType bits)
      : sign(bits == U64 ? 63 : 31),
        fraction(bits == U64 ? 52 : 23),
        bias(bits == U64 ? 1023 : 127) {}
  uint64_t infinity() const { return static_cast<uint64_t>(2 * bias + 1) << fraction; }
  Term size_of(const Term& bits) const { return bits & ((uint64_t{1} << sign) - 1); }

  int sign;
  int fraction;
  int bias;
};

Term leading_zeros(const Term& m) { return call(Fn::Clz, {m | 1}).to(S32); }
Term sticky(const Term& lost) { return (lost != 0).to(U64); }

}  // namespace

Wide normalized(const Term& m, const Term& e, const Term& s) {
  const Term shift = leading_zeros(m);
  return {m << shift, select(m == 0, -4 * kHugeExponent, e - shift), m.make(Pred, s)};
}

Term sticky_shift(const Term& m, const Term& count) {
  return select(count > 63, sticky(m), (m >> count) | sticky(m << (63 - count) << 1));
}

Term upper_product(const Term& a, const Term& b) {
  const auto low = [](const Term& x) { return x & 0xFFFFFFFFU; };
  const Term first = (a >> 32) * low(b) + ((low(a) * low(b)) >> 32);
  const Term second = low(a) * (b >> 32) + low(first);
  return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32);
}

Wide Wide::unpack(const Term& bits) {
  const Format format(bits.dtype());
  const Term size = format.size_of(bits).to(U64);
  const Term field = (size >> format.fraction).to(S32);
  const Term m = size - (max(field - 1, 0).to(U64) << format.fraction);
  const Term e = max(field, 1) + (63 - format.bias - format.fraction);
  return normalized(m, select(field > 2 * format.bias, kHugeExponent, e),
                    (bits >> format.sign) != 0);
}

Term Wide::pack(DType bits) const {
  const Format format(bits);
  const Term field = min(e + format.bias, 2 * format.bias + 1);
  const Term kept = sticky_shift(m, 61 - format.fraction + max(1 - field, 0));
  const Term rounded = (kept + 1 + ((kept >> 2) & 1)) >> 2;
  const Term size =
      min((max(field - 1, 0).to(U64) << format.fraction) + rounded, format.infinity());
  return ((s.to(U64) << format.sign) | size).to(bits);
}

Wide Wide::of(const Term& integer) {
  const Term bits = integer.to(S64).as(U64);
  return normalized(select(integer < 0, -bits, bits), 63, integer < 0);
}

Wide Wide::constant(uint64_t fraction, int exponent) const {
  return {m.make(fraction), e.make(exponent), s.make(false)};
}

Wide Wide::constant(int integer) const {
  if (integer == 0) return constant(0, -4 * kHugeExponent);
  const auto size = static_cast<uint64_t>(std::abs(integer));
  const int zeros = std::countl_zero(size);
  return constant(size << zeros, 63 - zeros).with_sign(integer < 0);
}

Wide Wide::scaled(const Term& power) const { return {m, select(m == 0, e, e + power), s}; }

Wide Wide::over(const Term& divisor) const {
  const Term n = e.make(divisor).to(U32);
  const Term whole = m / n.to(U64);
  const Term shift = leading_zeros(whole);
  const Term rest = ((m - whole * n.to(U64)).to(U32) << shift) / n;
  return normalized((whole << shift) | rest.to(U64), e - shift, s);
}

Term Wide::nearest_integer() const {
  const Term size = select(e < -1, 0, ((m >> (62 - min(e, 20))) + 1) >> 1).to(S32);
  return select(s, -size, size);
}

Term is_smaller(const Wide& a, const Wide& b) { return (a.e < b.e) | ((a.e == b.e) & (a.m < b.m)); }

Wide select(const Term& condition, const Wide& a, const Wide& b) {
  return {select(condition, a.m, b.m), select(condition, a.e, b.e), select(condition, a.s, b.s)};
}

Wide repeat(const Term& trips, const Wide& first,
            const std::function<Wide(const Term&, const Wide&)>& next) {
  const Terms last = repeat(trips, first.terms(), [&](const Term& trip, const Terms& now) {
    return next(trip, {now[0], now[1], now[2]}).terms();
  });
  return {last[0], last[1], last[2]};
}

Wide operator+(const Wide& a, const Wide& b) {
  const Term swaps = is_smaller(a, b);
  const Term differ = a.s ^ b.s;
  const Term e = max(a.e, b.e);
  const Term large = select(swaps, b.m, a.m);
  const Term lesser = sticky_shift(select(swaps, a.m, b.m), e - min(a.e, b.e));
  const Term sum = select(differ, large - lesser, large + lesser);
  const Term carries = (sum < lesser) & ~differ;
  return normalized(select(carries, (sum >> 1) | (sum & 1) | kTopBit, sum), e + carries.to(S32),
                    select(swaps, b.s, a.s) & ~((sum == 0) & differ));
}

Wide operator*(const Wide& a, const Wide& b) {
  const Term high = upper_product(a.m, b.m);
  const Term low = a.m * b.m;
  const Term shift = (high < kTopBit).to(U64);
  return normalized((high << shift) | ((low >> 63) & shift) | sticky(low << shift),
                    a.e + b.e + 1 - shift.to(S32), a.s ^ b.s);
}

Wide operator/(const Wide& a, const Wide& b) {
  const Term zero = a.m.make(0);
  // The rest, the bit that it has carried out, and the quotient so far.
  const Terms last = repeat(64, {a.m, zero, zero}, [&](const Term& /*trip*/, const Terms& now) {
    const Term fits = now[1] | (now[0] >= b.m).to(U64);
    const Term rest = now[0] - (b.m & -fits);
    return Terms{rest << 1, rest >> 63, (now[2] << 1) | fits};
  });
  return normalized(last[2] | sticky(last[0] | last[1]), select(b.m == 0, kHugeExponent, a.e - b.e),
                    a.s ^ b.s);
}

Wide root(const Wide& a) {
  const Term zero = a.m.make(0);
  // The digits to come, the rest, and the root so far.
  const Terms last = repeat(
      62, {sticky_shift(a.m, ~a.e & 1), zero, zero}, [](const Term& /*trip*/, const Terms& now) {
        const Term rest = (now[1] << 2) | (now[0] >> 62);
        const Term trial = (now[2] << 2) | 1;
        const Term fits = (rest >= trial).to(U64);
        return Terms{now[0] << 2, rest - (trial & -fits), (now[2] << 1) | fits};
      });
  return normalized((last[2] << 2) | sticky(last[1]), a.e >> 1, a.s);
}

Term remainder(const Term& x, const Term& y) {
  const Format format(x.dtype());
  const Wide a = Wide::unpack(x);
  const Wide b = Wide::unpack(y);
  const Term is_defined = (format.size_of(x) < format.infinity()) &
                          (format.size_of(y) <= format.infinity()) & (b.m != 0);
  const Term divisor = b.m >> 1;
  const Term rest = repeat(select(is_defined, a.e - b.e + 1, 0), Terms{a.m >> 2},
                           [&](const Term& /*trip*/, const Terms& now) {
                             const Term twice = now[0] << 1;
                             return Terms{select(twice >= divisor, twice - divisor, twice)};
                           })[0];
  return select(is_defined, select(a.e < b.e, x, normalized(rest, b.e + 1, a.s).pack(x.dtype())),
                format.infinity() | uint64_t{1} << (format.fraction - 1));
}

Term two_over_pi(const Term& first, int most) {
  // clang-format off
  static constexpr std::array<uint64_t, 21> words{0, 0,
      0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561,
      0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484,
      0xE99C7026B45F7E41, 0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F,
      0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B,
      0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB};
  // clang-format on
  Term upper = first.make(U64, 0);
  Term lower = upper;
  for (int word = 1; word <= most / 64; ++word) {
    upper = select((first >> 6) == word, words.at(word), upper);
    lower = select((first >> 6) == word, words.at(word + 1), lower);
  }
  return (upper << first) | (lower >> 1 >> ~first);
}

}  // namespace anygpu::routines
