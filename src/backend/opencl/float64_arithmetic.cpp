#include "backend/opencl/float64_routines.hpp"

namespace anygpu::opencl {

// A `wide` is the number (-1)^s m 2^(e - 63), with the top bit of m set unless it is zero. An
// operation that drops bits sets the lowest, so that packing its result rounds as IEEE 754 asks.
// Zero and infinity have exponents far outside float64's. NaN is dealt with before unpacking.
std::string_view float64_arithmetic() {
  return R"(typedef struct { ulong m; int e; int s; } w_number;
#define wide w_number
#define F64_SIGN 0x8000000000000000ul
#define F64_ONE 0x3FF0000000000000ul
#define F64_INFINITY 0x7FF0000000000000ul
#define F64_NAN 0x7FF8000000000000ul
#define W_HUGE (1 << 20)

wide w_make(ulong m, int e, int s) {
  const int shift = (int)clz(m | 1);
  const wide made = {m << shift, m == 0 ? -4 * W_HUGE : e - shift, s};
  return made;
}

ulong w_shift(ulong m, int count) {
  return count > 63 ? (ulong)(m != 0) : m >> count | (ulong)(m << (63 - count) << 1 != 0);
}

wide w_unpack(ulong size, int s, int fraction, int bias) {
  const int field = (int)(size >> fraction);
  const ulong m = size - ((ulong)max(field - 1, 0) << fraction);
  return w_make(m, field > 2 * bias ? W_HUGE : max(field, 1) - bias - fraction + 63, s);
}

ulong w_round(wide a, int fraction, int bias) {
  const int field = min(a.e + bias, 2 * bias + 1);
  const ulong kept = w_shift(a.m, 61 - fraction + max(1 - field, 0));
  const ulong m = (kept + 1 + (kept >> 2 & 1)) >> 2;
  return min(((ulong)max(field - 1, 0) << fraction) + m, (ulong)(2 * bias + 1) << fraction);
}

wide w_of(ulong x) { return w_unpack(x & ~F64_SIGN, (int)(x >> 63), 52, 1023); }

ulong w_pack(wide a) { return (ulong)a.s << 63 | w_round(a, 52, 1023); }

wide w_int(long n) { return w_make(n < 0 ? -(ulong)n : (ulong)n, 63, n < 0); }

wide w_scale(wide a, int power) { return w_make(a.m, a.e + power, a.s); }

wide w_signed(wide a, int s) {
  a.s = s;
  return a;
}

int w_smaller(wide a, wide b) { return a.e < b.e || (a.e == b.e && a.m < b.m); }

wide w_add(wide a, wide b) {
  const int swaps = w_smaller(a, b);
  const ulong large = swaps ? b.m : a.m;
  const int e = max(a.e, b.e), s = swaps ? b.s : a.s;
  const ulong small = w_shift(swaps ? a.m : b.m, e - min(a.e, b.e));
  const ulong sum = a.s == b.s ? large + small : large - small;
  const int carries = sum < small && a.s == b.s;
  return w_make(carries ? w_shift(sum, 1) | F64_SIGN : sum, e + carries,
                sum == 0 && a.s != b.s ? 0 : s);
}

wide w_sub(wide a, wide b) { return w_add(a, w_signed(b, !b.s)); }

wide w_mul(wide a, wide b) {
  const ulong high = mul_hi(a.m, b.m), low = a.m * b.m;
  const int shift = high < F64_SIGN;
  const ulong m = high << shift | (low >> 63 & (ulong)shift) | (ulong)(low << shift != 0);
  return w_make(m, a.e + b.e + 1 - shift, a.s ^ b.s);
}

wide w_div(wide a, wide b) {
  ulong rest = a.m, m = 0, carry = 0;
  #pragma unroll 1
  for (int i = 0; i < 64; ++i) {
    const ulong fits = carry | (ulong)(rest >= b.m);
    rest -= b.m & -fits;
    m = m << 1 | fits;
    carry = rest >> 63;
    rest <<= 1;
  }
  return w_make(m | (ulong)((rest | carry) != 0), b.m == 0 ? W_HUGE : a.e - b.e, a.s ^ b.s);
}

wide w_sqrt(wide a) {
  ulong digits = w_shift(a.m, ~a.e & 1), rest = 0, root = 0;
  #pragma unroll 1
  for (int i = 0; i < 62; ++i) {
    rest = rest << 2 | digits >> 62;
    digits <<= 2;
    const ulong trial = root << 2 | 1, fits = (ulong)(rest >= trial);
    rest -= trial & -fits;
    root = root << 1 | fits;
  }
  return w_make(root << 2 | (ulong)(rest != 0), a.e >> 1, a.s);
}

int f64_is_nan(ulong x) { return (x & ~F64_SIGN) > F64_INFINITY; }

int f64_is_infinite(ulong x) { return (x & ~F64_SIGN) == F64_INFINITY; }

int f64_is_zero(ulong x) { return x << 1 == 0; }

int f64_are_numbers(ulong x, ulong y) { return !f64_is_nan(x) && !f64_is_nan(y); }

long f64_rank(ulong x) { return x < F64_SIGN ? (long)x : -(long)(x - F64_SIGN); }

int f64_eq(ulong x, ulong y) { return f64_are_numbers(x, y) && f64_rank(x) == f64_rank(y); }

int f64_ne(ulong x, ulong y) { return !f64_eq(x, y); }

int f64_lt(ulong x, ulong y) { return f64_are_numbers(x, y) && f64_rank(x) < f64_rank(y); }

int f64_le(ulong x, ulong y) { return f64_are_numbers(x, y) && f64_rank(x) <= f64_rank(y); }

ulong f64_max(ulong x, ulong y) { return f64_lt(y, x) || f64_is_nan(x) ? x : y; }

ulong f64_min(ulong x, ulong y) { return f64_lt(x, y) || f64_is_nan(x) ? x : y; }

ulong f64_neg(ulong x) { return x ^ F64_SIGN; }

ulong f64_abs(ulong x) { return x & ~F64_SIGN; }

ulong f64_sign(ulong x) { return f64_is_zero(x) || f64_is_nan(x) ? x : (x & F64_SIGN) | F64_ONE; }

ulong f64_add(ulong x, ulong y) {
  const int is_defined = f64_are_numbers(x, y) && !(f64_is_infinite(x) && x == f64_neg(y));
  return is_defined ? w_pack(w_add(w_of(x), w_of(y))) : F64_NAN;
}

ulong f64_sub(ulong x, ulong y) { return f64_add(x, f64_neg(y)); }

ulong f64_mul(ulong x, ulong y) {
  const int is_open = (f64_is_zero(x) || f64_is_zero(y)) && (f64_is_infinite(x) || f64_is_infinite(y));
  return f64_are_numbers(x, y) && !is_open ? w_pack(w_mul(w_of(x), w_of(y))) : F64_NAN;
}

ulong f64_div(ulong x, ulong y) {
  const int is_open = f64_abs(x) == f64_abs(y) && (f64_is_zero(x) || f64_is_infinite(x));
  return f64_are_numbers(x, y) && !is_open ? w_pack(w_div(w_of(x), w_of(y))) : F64_NAN;
}

ulong f64_sqrt(ulong x) { return f64_le(0, x) ? w_pack(w_sqrt(w_of(x))) : F64_NAN; }

ulong f64_rem(ulong x, ulong y) {
  const wide a = w_of(x), b = w_of(y);
  if (!f64_are_numbers(x, y) || f64_is_infinite(x) || f64_is_zero(y)) return F64_NAN;
  if (a.e < b.e) return x;
  ulong rest = a.m >> 2;
  #pragma unroll 1
  for (int e = a.e; e >= b.e; --e) {
    rest <<= 1;
    if (rest >= b.m >> 1) rest -= b.m >> 1;
  }
  return w_pack(w_make(rest, b.e + 1, a.s));
}

ulong f64_quarters(ulong x) {
  const wide a = w_of(x);
  return w_shift(a.m, max(61 - a.e, 0));
}

ulong f64_whole(ulong x, ulong added) {
  const wide whole = w_make((f64_quarters(x) + added) >> 2, 63, (int)(x >> 63));
  return f64_abs(x) < 0x4330000000000000ul ? w_pack(whole) : x;
}

ulong f64_floor(ulong x) { return f64_whole(x, 3 * (x >> 63)); }

ulong f64_ceil(ulong x) { return f64_whole(x, 3 * (~x >> 63)); }

ulong f64_round_even(ulong x) { return f64_whole(x, 1 + (f64_quarters(x) >> 2 & 1)); }

ulong f64_round_away(ulong x) { return f64_whole(x, 2); }

ulong f64_from_s64(long n) { return w_pack(w_int(n)); }

ulong f64_from_u64(ulong n) { return w_pack(w_make(n, 63, 0)); }

ulong f64_from_f32(float x) {
  const uint bits = as_uint(x), size = bits & 0x7FFFFFFFu;
  return size > 0x7F800000u ? F64_NAN : w_pack(w_unpack(size, (int)(bits >> 31), 23, 127));
}

float f64_to_f32(ulong x) {
  const uint bits = (uint)(x >> 63) << 31 | (uint)w_round(w_of(x), 23, 127);
  return as_float(f64_is_nan(x) ? 0x7FC00000u : bits);
}

ulong f64_to_u64(ulong x) {
  const wide a = w_of(x);
  if (a.s || a.e < 0 || f64_is_nan(x)) return 0;
  return a.e > 63 ? ~0ul : a.m >> (63 - a.e);
}

long f64_to_s64(ulong x) {
  const ulong size = min(f64_to_u64(f64_abs(x)), F64_SIGN - (~x >> 63));
  return as_long(x < F64_SIGN ? size : -size);
}

)";
}

}  // namespace anygpu::opencl
