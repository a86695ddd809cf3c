// float64 in integer arithmetic. The functions are series and identities on Wide numbers, whose
// eleven further bits absorb what they lose.

#include "base/error.hpp"
#include "kernel/routines/wide.hpp"

namespace anygpu {
namespace routines {
namespace {

using enum DType;

constexpr uint64_t kOne = 0x3FF0000000000000;
constexpr uint64_t kInfinity = 0x7FF0000000000000;
constexpr uint64_t kNan = 0x7FF8000000000000;

// On the bits of a float64.

Term size(const Term& x) { return x & ~kTopBit; }
Term is_nan(const Term& x) { return size(x) > kInfinity; }
Term is_infinite(const Term& x) { return size(x) == kInfinity; }
Term is_zero(const Term& x) { return size(x) == 0; }
Term are_numbers(const Term& x, const Term& y) { return ~(is_nan(x) | is_nan(y)); }
Term rank(const Term& x) { return select(x < kTopBit, x, -size(x)).as(S64); }
Term compare(Fn fn, const Term& x, const Term& y) {
  return are_numbers(x, y) & call(fn, {rank(x), rank(y)});
}
Term is_from(uint64_t least, const Term& x) { return compare(Fn::Le, x.make(least), x); }
Term packed_if(const Term& is_defined, const Wide& a) { return select(is_defined, a.pack(), kNan); }
/// For an odd function, of which `a` is the value at |x|.
Term packed_odd(const Wide& a, const Term& x) {
  return select(is_nan(x), x, a.pack() ^ (x & kTopBit));
}

Term sum(const Term& x, const Term& y) {
  return packed_if(are_numbers(x, y) & ~(is_infinite(x) & (x == (y ^ kTopBit))),
                   Wide::unpack(x) + Wide::unpack(y));
}

/// Floor, Ceil or one of the roundings.
Term whole(Fn fn, const Term& x) {
  const Wide a = Wide::unpack(x);
  const Term quarters = sticky_shift(a.m, max(61 - a.e, 0));
  Term added = 2;
  if (fn == Fn::RoundEven) added = 1 + ((quarters >> 2) & 1);
  if (fn == Fn::Floor || fn == Fn::Ceil) added = 3 * (fn == Fn::Floor ? a.s : ~a.s).to(U64);
  return select(size(x) < 0x4330000000000000, normalized((quarters + added) >> 2, 63, a.s).pack(),
                x);
}

Term to_unsigned(const Term& x) {
  const Wide a = Wide::unpack(x);
  return select(a.s | (a.e < 0) | is_nan(x), 0, select(a.e > 63, UINT64_MAX, a.m >> (63 - a.e)));
}

Term convert_from(const Term& x, DType to) {
  if (to == F32) return select(is_nan(x), 0x7FC00000, Wide::unpack(x).pack(U32)).as(F32);
  if (to == U64) return to_unsigned(x);
  const Term kept = min(to_unsigned(size(x)), kTopBit - (~x >> 63));
  return select(x < kTopBit, kept, -kept).as(S64);
}

Term convert_to(const Term& x) {
  if (x.dtype() != F32) return (x.dtype() == S64 ? Wide::of(x) : normalized(x, 63, false)).pack();
  return packed_if((x.as(U32) & 0x7FFFFFFF) <= 0x7F800000, Wide::unpack(x.as(U32)));
}

// On Wide numbers. A constant takes one only to know where to be written.

Wide pi(const Wide& a, int power) { return a.constant(0xC90FDAA22168C235, 1 + power); }
Wide ln2(const Wide& a) { return a.constant(0xB17217F7D1CF79AC, -1); }
Wide log2e(const Wide& a) { return a.constant(0xB8AA3B295C17F0BC, 0); }

Wide expm1_series(const Wide& a) {
  return repeat(16, a.constant(0),
                [&](const Term& trip, const Wide& sum) { return (a * (sum + 1)).over(16 - trip); });
}

/// e^rest 2^power, unless the whole exponent, which is about `a`, is out of all range.
Wide exponential(const Wide& a, const Wide& rest, const Term& power) {
  const Wide extreme = a.constant(1).scaled(select(a.s, -kHugeExponent, a.e.make(kHugeExponent)));
  return select(a.e > 12, extreme, (expm1_series(rest) + 1).scaled(power));
}

Wide exp(const Wide& a) {
  const Term power = (a * log2e(a)).nearest_integer();
  const Wide close = a - Wide::of(power) * a.constant(0xB17217F7D1CF0000, -1);
  return exponential(a, close - Wide::of(power) * a.constant(0xF35793C7673007E6, -50), power);
}

Wide expm1(const Wide& a) { return select(a.e < -2, expm1_series(a), exp(a) - 1); }

Wide exp2_of_sum(const Wide& a, const Wide& b) {
  const Wide both = a + b;
  const Term power = both.nearest_integer();
  return exponential(both, (a + Wide::of(-power) + b) * ln2(a), power);
}

/// Of atanh, or of atan if it alternates.
Wide odd_series(const Wide& a, bool alternates, int terms) {
  const Wide square = (a * a).with_sign(alternates);
  return a * repeat(terms + 1, a.constant(0), [&](const Term& trip, const Wide& sum) {
           return a.constant(1).over(2 * (terms - trip) + 1) + square * sum;
         });
}

Wide log1p_series(const Wide& a) { return odd_series(a / (a + 2), false, 13).scaled(1); }
Term octave(const Wide& a) { return a.e + (a.m > 0xB504F333F9DE6484).to(S32); }
Wide above_octave(const Wide& a) { return a.scaled(-octave(a)) - 1; }

/// The logarithm of `a`, which is (1 + above) 2^power.
Wide log_of_parts(const Wide& a, const Wide& above, const Term& power) {
  const Wide within = log1p_series(above);
  return select((a.m == 0) | (a.e > kHugeExponent / 4),
                a.constant(kTopBit, kHugeExponent).with_sign(a.m == 0),
                select(power == 0, within, Wide::of(power) * ln2(a) + within));
}

Wide log(const Wide& a) { return log_of_parts(a, above_octave(a), octave(a)); }

Wide log1p(const Wide& a) {
  const Wide more = a + 1;
  return log_of_parts(more, select(a.e < -2, a, above_octave(more)),
                      select(a.e < -2, 0, octave(more)));
}

Term pow(const Term& x, const Term& y) {
  const Wide a = Wide::unpack(size(x));
  const Wide b = Wide::unpack(y);
  const Term is_whole = (b.e > 62) | ((b.e >= 0) & ((b.m << (b.e + 1)) == 0));
  const Term sign = select(is_whole & (b.e < 64), x & (b.m << b.e) & kTopBit, 0);
  const Wide usual =
      exp2_of_sum(b * Wide::of(octave(a)), b * (log1p_series(above_octave(a)) * log2e(a)));
  const Term result =
      select(is_zero(x) | is_infinite(x), sign | select(is_zero(x) ^ b.s, 0, x.make(kInfinity)),
             select((x > kTopBit) & ~is_whole, kNan, sign | usual.pack()));
  return select(is_zero(y) | (x == kOne), kOne, select(are_numbers(x, y), result, kNan));
}

Wide atan2(const Wide& y, const Wide& x) {
  const Term is_steep = is_smaller(x, y);
  const Wide lesser = select(is_steep, x, y).with_sign(false);
  const Wide t = select(lesser.m == 0, lesser, lesser / select(is_steep, y, x).with_sign(false));
  const Term is_far = is_smaller(t.constant(0xD400000000000000, -2), t);
  Wide angle = odd_series(select(is_far, (t - 1) / (t + 1), t), true, 25);
  angle = select(is_far, pi(t, -2) + angle, angle);
  angle = select(is_steep, pi(t, -1) - angle, angle);
  return select(x.s, pi(t, 0) - angle, angle).with_sign(y.s);
}

Wide other_leg(const Wide& a) { return root((1 - a) * (a + 1)); }

/// Of a + quadrants pi/2. It needs the bits of 2/pi that lie around the exponent of `a`.
Wide sine(const Wide& a, int quadrants) {
  const Term first = min(a.e, 1023) + 63;
  const auto window = [&](int from) { return two_over_pi(first + from, 1023 + 63 + from); };
  const Term middle = window(64);
  const Term carried = upper_product(a.m, window(128));
  const Term low = a.m * middle + carried;
  const Term high = a.m * window(0) + upper_product(a.m, middle) + (low < carried).to(U64);
  const Term flip = -((high >> 61) & 1);
  const Wide turn = normalized(((high << 2) | (low >> 62)) ^ flip, -1, flip != 0) +
                    normalized((low << 2) ^ flip, -65, flip != 0);
  const Term quadrant = select(a.e < -1, 0, (high >> 62) - flip).to(S32) + quadrants;
  const Wide rest = select(a.e < -1, a, turn * pi(a, -1));

  const Wide square = (rest * rest).with_sign(true);
  const Wide series = repeat(10, a.constant(1), [&](const Term& trip, const Wide& sum) {
    const Term n = 20 - (quadrant & 1) - 2 * trip;
    return (square * sum).over(n * (n + 1)) + 1;
  });
  const Wide value = select((quadrant & 1) != 0, series, rest * series);
  return value.with_sign(value.s ^ ((quadrant & 2) != 0));
}

/// By a continued fraction from 2 on, and by a series below.
Wide erf(const Wide& a, bool complements) {
  const Wide square = a * a;
  const Term is_far = a.e > 0;
  const Term depth = select(is_far, a.e.make(72) >> min(a.e - 1, 2), 0);
  const Wide fraction = repeat(depth, a, [&](const Term& trip, const Wide& sum) {
    return a + Wide::of(depth - trip).scaled(-1) / sum;
  });
  const Wide series =
      repeat(select(is_far, 0, a.e.make(38)), a, [&](const Term& trip, const Wide& sum) {
        return a + (square.scaled(1) * sum).over(77 - 2 * trip);
      });
  const Wide part = select(is_far, 1 / fraction, series.scaled(1)) * exp(square.with_sign(true)) *
                    a.constant(0x906EBA8214DB688D, -1);
  return select(complements ? is_far : ~is_far, part, 1 - part);
}

Term on_float64(Fn fn, const Term& x, const Term& y) {
  const Wide a = Wide::unpack(x);
  const Wide b = Wide::unpack(y);
  const Wide c = a.with_sign(false);
  const Term is_number = ~is_nan(x);
  const Term is_finite = size(x) < kInfinity;
  switch (fn) {
    case Fn::Eq:
    case Fn::Lt:
    case Fn::Le: return compare(fn, x, y);
    case Fn::Ne: return ~compare(Fn::Eq, x, y);
    case Fn::Max: return select(compare(Fn::Lt, y, x) | is_nan(x), x, y);
    case Fn::Min: return select(compare(Fn::Lt, x, y) | is_nan(x), x, y);
    case Fn::Neg: return x ^ kTopBit;
    case Fn::Abs: return size(x);
    case Fn::Sign: return select(is_zero(x) | is_nan(x), x, (x & kTopBit) | kOne);
    case Fn::Floor:
    case Fn::Ceil:
    case Fn::RoundEven:
    case Fn::RoundAway: return whole(fn, x);
    case Fn::Add: return sum(x, y);
    case Fn::Sub: return sum(x, y ^ kTopBit);
    case Fn::Mul: {
      const Term is_open = (is_zero(x) | is_zero(y)) & (is_infinite(x) | is_infinite(y));
      return packed_if(are_numbers(x, y) & ~is_open, a * b);
    }
    case Fn::Div: {
      const Term is_open = (size(x) == size(y)) & (is_zero(x) | is_infinite(x));
      return packed_if(are_numbers(x, y) & ~is_open, a / b);
    }
    case Fn::Rem: return remainder(x, y);
    case Fn::Sqrt: return packed_if(is_from(0, x), root(a));
    case Fn::Rsqrt: return packed_if(is_from(0, x), 1 / root(a));
    case Fn::Cbrt: return packed_odd(exp(log(c).over(3)), x);
    case Fn::Exp: return packed_if(is_number, exp(a));
    case Fn::Expm1: return packed_if(is_number, expm1(a));
    case Fn::Exp2: return packed_if(is_number, exp2_of_sum(a, a.constant(0)));
    case Fn::Log: return packed_if(is_from(0, x), log(a));
    case Fn::Log2: return packed_if(is_from(0, x), log(a) * log2e(a));
    case Fn::Log10: return packed_if(is_from(0, x), log(a) * a.constant(0xDE5BD8A937287195, -2));
    case Fn::Log1p: return packed_if(is_from(kTopBit | kOne, x), log1p(a));
    case Fn::Pow: return pow(x, y);
    case Fn::Sinh: {
      const Wide t = expm1(c);
      return packed_odd((t + t / (t + 1)).scaled(-1), x);
    }
    case Fn::Cosh: {
      const Wide t = exp(c);
      return packed_if(is_number, (t + 1 / t).scaled(-1));
    }
    case Fn::Tanh: {
      const Wide t = expm1(c.scaled(1));
      return packed_odd(t / (t + 2), x);
    }
    case Fn::Asinh: return packed_odd(log1p(c + c * c / (root(c * c + 1) + 1)), x);
    case Fn::Acosh: return packed_if(is_from(kOne, x), log1p(a - 1 + root((a - 1) * (a - 1 + 2))));
    case Fn::Atanh:
      return select(size(x) <= kOne, packed_odd(log1p(c.scaled(1) / (1 - c)).scaled(-1), x), kNan);
    case Fn::Atan2: return packed_if(are_numbers(x, y), atan2(a, b));
    case Fn::Asin: return packed_if(size(x) <= kOne, atan2(a, other_leg(a)));
    case Fn::Acos: return packed_if(size(x) <= kOne, atan2(other_leg(a), a));
    case Fn::Sin: return select(is_finite, packed_odd(sine(c, 0), x), kNan);
    case Fn::Cos: return packed_if(is_finite, sine(c, 1));
    case Fn::Tan: return select(is_finite, packed_odd(sine(c, 0) / sine(c, 1), x), kNan);
    case Fn::Erf: return packed_odd(erf(c, false), x);
    case Fn::Erfc: {
      const Wide tail = erf(c, true);
      return packed_if(is_number, select(a.s, 2 - tail, tail));
    }
    default: fail(Fault::Internal, "{} is not defined on floats", name(fn));
  }
}

}  // namespace
}  // namespace routines

const Routine& float64_routine(const Instruction& instruction, DType operand) {
  using routines::Term;
  const Fn fn = instruction.fn;
  const DType result = instruction.type.dtype;
  if (fn != Fn::Convert) {
    return routines::define(text("f64_{}", name(fn)), std::vector(arity(fn), DType::U64),
                            std::bind_front(routines::on_float64, fn));
  }
  const bool makes_one = instruction.number == 1;
  return routines::define(
      makes_one ? text("f64_from_{}", name(operand)) : text("f64_to_{}", name(result)), {operand},
      [&](const Term& x, const Term& /*same*/) {
        return makes_one ? routines::convert_to(x) : routines::convert_from(x, result);
      });
}

}  // namespace anygpu
