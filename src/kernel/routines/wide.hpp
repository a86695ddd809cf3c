#pragma once

// Floats with 64 bits of fraction, in integer arithmetic.

#include "kernel/routines/term.hpp"

namespace anygpu::routines {

constexpr uint64_t kTopBit = uint64_t{1} << 63;
/// The exponent of infinity. That of zero is as far outside float64's range.
constexpr int kHugeExponent = 1 << 20;

/// The number (-1)^s m 2^(e - 63), with the top bit of m set unless it is zero. An operation that
/// drops bits sets the lowest, so that packing its result rounds as IEEE 754 asks. NaN is dealt
/// with before unpacking.
struct Wide {
  Term m;  ///< u64.
  Term e;  ///< s32.
  Term s;  ///< A truth value.

  /// From the bits of a float32 or a float64, and back.
  static Wide unpack(const Term& bits);
  Term pack(DType bits = DType::U64) const;
  /// From a signed integer of any width.
  static Wide of(const Term& integer);

  /// A positive number; `fraction` has its top bit set.
  Wide constant(uint64_t fraction, int exponent) const;
  Wide constant(int integer) const;
  Wide scaled(const Term& power) const;
  Wide with_sign(const Term& is_negative) const { return {m, e, s.make(is_negative)}; }
  /// By a small positive integer, which is quicker than by a Wide.
  Wide over(const Term& divisor) const;
  /// Of a number below 2^20.
  Term nearest_integer() const;
  Terms terms() const { return {m, e, s}; }
};

/// `m` need not have its top bit set.
Wide normalized(const Term& m, const Term& e, const Term& s);
/// To the right, by any count that is not negative. The lowest bit is set if others were lost.
Term sticky_shift(const Term& m, const Term& count);
/// The upper half of the product of two u64.
Term upper_product(const Term& a, const Term& b);
/// Compares magnitudes.
Term is_smaller(const Wide& a, const Wide& b);
Wide select(const Term& condition, const Wide& a, const Wide& b);
Wide repeat(const Term& trips, const Wide& first,
            const std::function<Wide(const Term&, const Wide&)>& next);

Wide operator+(const Wide& a, const Wide& b);
Wide operator*(const Wide& a, const Wide& b);
Wide operator/(const Wide& a, const Wide& b);
inline Wide operator-(const Wide& a, const Wide& b) { return a + b.with_sign(~b.s); }
inline Wide operator+(const Wide& a, int n) { return a + a.constant(n); }
inline Wide operator-(const Wide& a, int n) { return a + a.constant(-n); }
inline Wide operator-(int n, const Wide& a) { return a.constant(n) - a; }
inline Wide operator/(int n, const Wide& a) { return a.constant(n) / a; }
Wide root(const Wide& a);

/// C's fmod, on the bits of two float32 or two float64.
Term remainder(const Term& x, const Term& y);

/// 64 bits of 2/pi, of which the first has the weight 2^(127 - first). `first` is at most `most`.
Term two_over_pi(const Term& first, int most);

}  // namespace anygpu::routines
