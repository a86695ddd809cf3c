#include "ops/narrow.hpp"

#include <cmath>
#include <limits>

#include "base/error.hpp"

namespace anygpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

double two_to(int64_t power) { return std::ldexp(1.0, static_cast<int>(power)); }

/// A float's layout. The codes are without the sign.
struct Format {
  int fraction_bits;
  int bias;
  int largest;
  int overflow;  ///< Infinity where there is one, else NaN, else the largest.
  int nan;       ///< 0x80 stands in the place of a negative zero.

  bool has_infinity() const { return overflow > largest && overflow != nan; }
  bool has_negative_zero() const { return nan != 0x80; }
};

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::F4E2M1FN: return {1, 1, 7, 7, 8};
    case DType::F8E3M4: return {4, 3, 0x6F, 0x70, 0x78};
    case DType::F8E4M3: return {3, 7, 0x77, 0x78, 0x7C};
    case DType::F8E4M3FN: return {3, 7, 0x7E, 0x7F, 0x7F};
    case DType::F8E4M3FNUZ: return {3, 8, 0x7F, 0x80, 0x80};
    case DType::F8E4M3B11FNUZ: return {3, 11, 0x7F, 0x80, 0x80};
    case DType::F8E5M2: return {2, 15, 0x7B, 0x7C, 0x7E};
    case DType::F8E5M2FNUZ: return {2, 16, 0x7F, 0x80, 0x80};
    default: fail(Fault::Internal, "{} has no sign, exponent and fraction", name(dtype));
  }
}

/// An unsigned integer over 2^count, to the nearest, and to even on a tie.
Expr without_bits(const Expr& bits, int64_t count) {
  const auto shift = static_cast<double>(count);
  return (bits + (two_to(count - 1) - 1) + (bits >> shift & 1)) >> shift;
}

Expr decode(const Expr& code, DType dtype) {
  const Format format = format_of(dtype);
  const double sign = two_to(bits_of(dtype) - 1);
  const Expr size = code & (sign - 1);
  const Expr normal = (size << (23 - format.fraction_bits)) + (127 - format.bias) * two_to(23);
  Expr value = where(size < two_to(format.fraction_bits),
                     size.to(DType::F32) * two_to(1 - format.bias - format.fraction_bits),
                     normal.bits_as(DType::F32));
  value =
      where(format.has_negative_zero() ? size > format.largest : equal(code, sign), kNan, value);
  if (format.has_infinity()) value = where(equal(size, format.overflow), kInfinity, value);
  return where(equal(code & sign, 0), value, -value);
}

Expr encode(const Expr& x, DType dtype) {
  const Format format = format_of(dtype);
  const Expr size = magnitude(x);
  const Expr normal = without_bits(size.bits_as(DType::U32), 23 - format.fraction_bits) -
                      (127 - format.bias) * two_to(format.fraction_bits);
  const Expr tiny = apply(Fn::RoundEven, {size * two_to(format.bias - 1 + format.fraction_bits)});
  Expr code = where(size < two_to(1 - format.bias), tiny.to(DType::U32), normal);
  code = where(is_nan(x), format.nan, where(code > format.largest, format.overflow, code));
  const Expr with_sign = code | (x.bits_as(DType::U32) >> 31) * two_to(bits_of(dtype) - 1);
  return format.has_negative_zero() ? with_sign : where(equal(code, 0), code, with_sign);
}

}  // namespace

Expr widened(const Expr& narrow) {
  const DType dtype = narrow.dtype();
  const Expr code = narrow.bits_as(DType::U8).to(DType::U32);
  if (dtype == DType::F8E8M0FNU) {
    const Expr bits = where(equal(code, 0), two_to(22), code << 23);
    return where(equal(code, 0xFF), kNan, bits.bits_as(DType::F32));
  }
  if (is_narrow_float(dtype)) return decode(code, dtype);
  const DType wide = arithmetic_type(dtype);
  const auto spare = static_cast<double>(32 - bits_of(dtype));
  return apply(is_signed(wide) ? Fn::ShiftRightSigned : Fn::ShiftRight, {code << spare, spare})
      .to(wide);
}

Expr narrowed(const Expr& wide, DType dtype) {
  const auto stored = [&](const Expr& code) { return code.to(DType::U8).bits_as(dtype); };
  if (dtype == DType::F8E8M0FNU) {
    const Expr bits = wide.to(DType::F32).bits_as(DType::U32);
    const Expr code = where(bits <= two_to(22), 0, smaller((bits + two_to(22)) >> 23, 0xFF));
    return stored(where(wide.to(DType::F32) > 0, code, 0xFF));
  }
  if (is_narrow_float(dtype)) return stored(encode(wide.to(DType::F32), dtype));
  Expr whole = wide.to(DType::S32);
  const double count = two_to(bits_of(dtype));
  if (is_float(wide.dtype())) {
    const double least = is_signed(arithmetic_type(dtype)) ? -count / 2 : 0;
    whole = smaller(larger(whole, least), least + count - 1);
  }
  return stored(whole & (count - 1));
}

Expr reduce_precision(const Expr& x, int64_t exponent_bits, int64_t fraction_bits) {
  require(exponent_bits >= 1 && fraction_bits >= 0, "a float needs an exponent");
  const DType dtype = arithmetic_type(x.dtype());
  require(is_float(dtype), "only floats have a precision");
  const int64_t own_fraction = dtype == DType::F64 ? 52 : 23;
  const int64_t own_exponent = x.dtype() == DType::F16 ? 5 : bits_of(dtype) - 1 - own_fraction;
  const Expr wide = x.to(dtype);
  Expr kept = wide;
  if (const int64_t dropped = own_fraction - fraction_bits; dropped > 0) {
    const Expr bits = wide.bits_as(integer_type(bytes_of(dtype), false));
    kept = (without_bits(bits, dropped) << static_cast<double>(dropped)).bits_as(dtype);
  }
  if (exponent_bits < own_exponent) {
    const int64_t bias = (int64_t{1} << (exponent_bits - 1)) - 1;
    kept = where(magnitude(kept) >= two_to(bias + 1), kept * kInfinity,
                 where(magnitude(kept) < two_to(1 - bias), kept * 0, kept));
  }
  return where(is_nan(wide), wide, kept).to(x.dtype());
}

}  // namespace anygpu
