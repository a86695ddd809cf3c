#include "backend/opencl/float64_routines.hpp"

namespace anygpu::opencl {

// Series and identities on `wide` numbers, whose eleven further bits absorb what they lose. The
// table holds the bits of 2/pi, of which a sine needs those around its argument's exponent.
std::string_view float64_functions() {
  return R"(wide w_pi(int power) { return w_make(0xC90FDAA22168C235ul, 1 + power, 0); }

wide w_ln2(void) { return w_make(0xB17217F7D1CF79ACul, -1, 0); }

wide w_log2e(void) { return w_make(0xB8AA3B295C17F0BCul, 0, 0); }

wide w_plus(wide a, int n) { return w_add(a, w_int(n)); }

wide w_abs(ulong x) { return w_of(f64_abs(x)); }

ulong w_pack_odd(wide a, ulong x) { return f64_is_nan(x) ? x : w_pack(a) ^ (x & F64_SIGN); }

wide w_over(wide a, uint n) {
  const ulong m = a.m / n;
  const int shift = (int)clz(m | 1);
  return w_make(m << shift | ((uint)(a.m - m * n) << shift) / n, a.e - shift, a.s);
}

int w_nearest(wide a) {
  const int size = a.e < -1 ? 0 : (int)(((a.m >> (62 - min(a.e, 20))) + 1) >> 1);
  return a.s ? -size : size;
}

wide w_expm1_series(wide a) {
  wide sum = w_int(0);
  #pragma unroll 1
  for (uint n = 16; n > 0; --n) sum = w_over(w_mul(a, w_plus(sum, 1)), n);
  return sum;
}

wide w_exp(wide a) {
  if (a.e > 12) return w_make(F64_SIGN, a.s ? -W_HUGE : W_HUGE, 0);
  const int power = w_nearest(w_mul(a, w_log2e()));
  const wide near = w_sub(a, w_mul(w_int(power), w_make(0xB17217F7D1CF0000ul, -1, 0)));
  const wide rest = w_sub(near, w_mul(w_int(power), w_make(0xF35793C7673007E6ul, -50, 0)));
  return w_scale(w_plus(w_expm1_series(rest), 1), power);
}

wide w_expm1(wide a) { return a.e < -2 ? w_expm1_series(a) : w_plus(w_exp(a), -1); }

wide w_exp2_of_sum(wide a, wide b) {
  const wide sum = w_add(a, b);
  if (sum.e > 12) return w_make(F64_SIGN, sum.s ? -W_HUGE : W_HUGE, 0);
  const int power = w_nearest(sum);
  return w_scale(w_plus(w_expm1_series(w_mul(w_add(w_plus(a, -power), b), w_ln2())), 1), power);
}

wide w_odd_series(wide a, int alternates, int terms) {
  const wide square = w_signed(w_mul(a, a), alternates);
  wide sum = w_int(0);
  #pragma unroll 1
  for (int n = terms; n >= 0; --n) sum = w_add(w_over(w_int(1), 2 * n + 1), w_mul(square, sum));
  return w_mul(a, sum);
}

wide w_log1p_series(wide a) { return w_scale(w_odd_series(w_div(a, w_plus(a, 2)), 0, 13), 1); }

int w_octave(wide a) { return a.e + (a.m > 0xB504F333F9DE6484ul); }

wide w_log_in_octave(wide a) { return w_log1p_series(w_plus(w_scale(a, -w_octave(a)), -1)); }

wide w_log(wide a) {
  if (a.m == 0 || a.e > W_HUGE / 4) return w_make(F64_SIGN, W_HUGE, a.m == 0);
  return w_add(w_mul(w_int(w_octave(a)), w_ln2()), w_log_in_octave(a));
}

wide w_log1p(wide a) { return a.e < -2 ? w_log1p_series(a) : w_log(w_plus(a, 1)); }

ulong f64_rsqrt(ulong x) {
  return f64_le(0, x) ? w_pack(w_div(w_int(1), w_sqrt(w_of(x)))) : F64_NAN;
}

ulong f64_cbrt(ulong x) { return w_pack_odd(w_exp(w_over(w_log(w_abs(x)), 3)), x); }

ulong f64_exp(ulong x) { return f64_is_nan(x) ? x : w_pack(w_exp(w_of(x))); }

ulong f64_expm1(ulong x) { return f64_is_nan(x) ? x : w_pack(w_expm1(w_of(x))); }

ulong f64_exp2(ulong x) { return f64_is_nan(x) ? x : w_pack(w_exp2_of_sum(w_of(x), w_int(0))); }

ulong f64_log_times(ulong x, wide factor) {
  return f64_le(0, x) ? w_pack(w_mul(w_log(w_of(x)), factor)) : F64_NAN;
}

ulong f64_log(ulong x) { return f64_log_times(x, w_int(1)); }

ulong f64_log2(ulong x) { return f64_log_times(x, w_log2e()); }

ulong f64_log10(ulong x) { return f64_log_times(x, w_make(0xDE5BD8A937287195ul, -2, 0)); }

ulong f64_log1p(ulong x) {
  return f64_le(F64_SIGN | F64_ONE, x) ? w_pack(w_log1p(w_of(x))) : F64_NAN;
}

ulong f64_pow(ulong x, ulong y) {
  if (f64_is_zero(y) || x == F64_ONE) return F64_ONE;
  if (!f64_are_numbers(x, y)) return F64_NAN;
  const wide a = w_abs(x), b = w_of(y);
  const int is_whole = b.e > 62 || (b.e >= 0 && b.m << (b.e + 1) == 0);
  const ulong sign = is_whole && b.e < 64 ? x & b.m << b.e & F64_SIGN : 0;
  if (f64_is_zero(x) || f64_is_infinite(x)) return sign | (f64_is_zero(x) == b.s ? F64_INFINITY : 0);
  if (x > F64_SIGN && !is_whole) return F64_NAN;
  const wide rest = w_mul(b, w_mul(w_log_in_octave(a), w_log2e()));
  return sign | w_pack(w_exp2_of_sum(w_mul(b, w_int(w_octave(a))), rest));
}

ulong f64_sinh(ulong x) {
  const wide t = w_expm1(w_abs(x));
  return w_pack_odd(w_scale(w_add(t, w_div(t, w_plus(t, 1))), -1), x);
}

ulong f64_cosh(ulong x) {
  const wide t = w_exp(w_abs(x));
  return w_pack_odd(w_scale(w_add(t, w_div(w_int(1), t)), -1), f64_abs(x));
}

ulong f64_tanh(ulong x) {
  const wide t = w_expm1(w_scale(w_abs(x), 1));
  return w_pack_odd(w_div(t, w_plus(t, 2)), x);
}

ulong f64_asinh(ulong x) {
  const wide a = w_abs(x), square = w_mul(a, a);
  return w_pack_odd(w_log1p(w_add(a, w_div(square, w_plus(w_sqrt(w_plus(square, 1)), 1)))), x);
}

ulong f64_acosh(ulong x) {
  const wide t = w_plus(w_of(x), -1);
  return f64_le(F64_ONE, x) ? w_pack(w_log1p(w_add(t, w_sqrt(w_mul(t, w_plus(t, 2)))))) : F64_NAN;
}

ulong f64_atanh(ulong x) {
  const wide a = w_abs(x), ratio = w_div(w_scale(a, 1), w_sub(w_int(1), a));
  return f64_abs(x) <= F64_ONE ? w_pack_odd(w_scale(w_log1p(ratio), -1), x) : F64_NAN;
}

wide w_atan2(wide y, wide x) {
  const int is_steep = w_smaller(x, y);
  wide t = w_signed(is_steep ? x : y, 0);
  if (t.m != 0) t = w_div(t, w_signed(is_steep ? y : x, 0));
  const int is_far = w_smaller(w_make(0xD4ul, 54, 0), t);
  if (is_far) t = w_div(w_plus(t, -1), w_plus(t, 1));
  wide angle = w_odd_series(t, 1, 25);
  if (is_far) angle = w_add(w_pi(-2), angle);
  if (is_steep) angle = w_sub(w_pi(-1), angle);
  return w_signed(x.s ? w_sub(w_pi(0), angle) : angle, y.s);
}

wide w_other_leg(wide a) { return w_sqrt(w_mul(w_sub(w_int(1), a), w_plus(a, 1))); }

ulong f64_atan2(ulong y, ulong x) {
  return f64_are_numbers(x, y) ? w_pack(w_atan2(w_of(y), w_of(x))) : F64_NAN;
}

ulong f64_asin(ulong x) {
  return f64_abs(x) <= F64_ONE ? w_pack(w_atan2(w_of(x), w_other_leg(w_of(x)))) : F64_NAN;
}

ulong f64_acos(ulong x) {
  return f64_abs(x) <= F64_ONE ? w_pack(w_atan2(w_other_leg(w_of(x)), w_of(x))) : F64_NAN;
}

constant ulong w_two_over_pi[21] = {0, 0,
  0xA2F9836E4E441529ul, 0xFC2757D1F534DDC0ul, 0xDB6295993C439041ul, 0xFE5163ABDEBBC561ul,
  0xB7246E3A424DD2E0ul, 0x06492EEA09D1921Cul, 0xFE1DEB1CB129A73Eul, 0xE88235F52EBB4484ul,
  0xE99C7026B45F7E41ul, 0x3991D639835339F4ul, 0x9C845F8BBDF9283Bul, 0x1FF897FFDE05980Ful,
  0xEF2F118B5A0A6D1Ful, 0x6D367ECF27CB09B7ul, 0x4F463F669E5FEA2Dul, 0x7527BAC7EBE5F17Bul,
  0x3D0739F78A5292EAul, 0x6BFB5FB11F8D5D08ul, 0x56033046FC7B6BABul};

ulong w_window(int first) {
  const int word = first >> 6, shift = first & 63;
  return w_two_over_pi[word] << shift | w_two_over_pi[word + 1] >> 1 >> (63 - shift);
}

wide w_sine(wide a, int quadrant) {
  if (a.e >= -1) {
    const int first = min(a.e, 1023) + 63;
    const ulong middle = w_window(first + 64), carried = mul_hi(a.m, w_window(first + 128));
    const ulong low = a.m * middle + carried;
    const ulong high = a.m * w_window(first) + mul_hi(a.m, middle) + (ulong)(low < carried);
    const ulong flip = -(high >> 61 & 1);
    const int s = flip != 0;
    const wide turn = w_add(w_make((high << 2 | low >> 62) ^ flip, -1, s), w_make(low << 2 ^ flip, -65, s));
    quadrant += (int)(high >> 62) + s;
    a = w_mul(turn, w_pi(-1));
  }
  const wide square = w_signed(w_mul(a, a), 1);
  const uint is_cosine = quadrant & 1;
  wide sum = w_int(1);
  #pragma unroll 1
  for (uint n = 20 - is_cosine; n < 21 && n > 0; n -= 2)
    sum = w_plus(w_over(w_mul(square, sum), n * (n + 1)), 1);
  if (!is_cosine) sum = w_mul(a, sum);
  return w_signed(sum, sum.s ^ (quadrant >> 1 & 1));
}

ulong f64_sin(ulong x) { return f64_is_infinite(x) ? F64_NAN : w_pack_odd(w_sine(w_abs(x), 0), x); }

ulong f64_cos(ulong x) { return f64_abs(x) < F64_INFINITY ? w_pack(w_sine(w_abs(x), 1)) : F64_NAN; }

ulong f64_tan(ulong x) {
  const wide ratio = w_div(w_sine(w_abs(x), 0), w_sine(w_abs(x), 1));
  return f64_is_infinite(x) ? F64_NAN : w_pack_odd(ratio, x);
}

wide w_erf(wide a, int complements) {
  const wide square = w_mul(a, a);
  const int is_far = a.e > 0;
  wide sum = a;
  if (is_far) {
    #pragma unroll 1
    for (int n = 72 >> min(a.e - 1, 2); n > 0; --n) sum = w_add(a, w_div(w_make(n, 62, 0), sum));
    sum = w_div(w_int(1), sum);
  } else {
    #pragma unroll 1
    for (uint n = 77; n > 1; n -= 2) sum = w_add(a, w_over(w_mul(w_scale(square, 1), sum), n));
    sum = w_scale(sum, 1);
  }
  sum = w_mul(w_mul(sum, w_exp(w_signed(square, 1))), w_make(0x906EBA8214DB688Dul, -1, 0));
  return is_far == complements ? sum : w_sub(w_int(1), sum);
}

ulong f64_erf(ulong x) { return w_pack_odd(w_erf(w_abs(x), 0), x); }

ulong f64_erfc(ulong x) {
  const wide tail = w_erf(w_abs(x), 1);
  return f64_is_nan(x) ? x : w_pack(x < F64_SIGN ? tail : w_sub(w_int(2), tail));
}

)";
}

}  // namespace anygpu::opencl
