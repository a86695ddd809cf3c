// The functions of float32. Each polynomial is a minimax fit of the error in the result, on the
// range that its use allows, with the coefficients rounded one at a time from the lowest.

#include <cmath>
#include <numbers>

#include "base/error.hpp"
#include "kernel/numerics.hpp"
#include "kernel/routines/wide.hpp"

namespace anygpu {
namespace routines {
namespace {

using enum DType;
using std::numbers::ln2;
using std::numbers::log2e;
using std::numbers::pi;

/// The first part times any exponent is exact.
constexpr double kLn2High = 0x1.62e4p-1;  // NOLINT(modernize-use-std-numbers)
constexpr double kLn2Low = ln2 - kLn2High;
constexpr double kHalfPiHigh = 0x1.921fb6p+0;
constexpr double kHalfPiLow = pi / 2 - kHalfPiHigh;
constexpr uint32_t kSign = 0x80000000;

/// A number as a sum of two, which has some 36 good bits.
struct Sum {
  Term high;
  Term low;
};

Term size(const Term& x) { return call(Fn::Abs, {x}); }
Term is_nan(const Term& x) { return call(Fn::Ne, {x, x}); }
Term is_negative(const Term& x) { return x.as(S32) < 0; }
/// For an odd function, of which `a` is the value at |x|.
Term odd(const Term& a, const Term& x) { return (a.as(U32) ^ (x.as(U32) & kSign)).as(F32); }
/// These two let NaN through.
Term at_most(const Term& x, double most) { return select(x > most, most, x); }
Term within(const Term& x, double least, double most) {
  return select(x < least, least, at_most(x, most));
}
/// The upper 12 bits. Products of such numbers are exact.
Term upper(const Term& x) { return (x.as(U32) & 0xFFFFF000U).as(F32); }

/// Correctly rounded but for near ties, which the driver's own need not be.
Term exactly(Fn fn, const Terms& in) {
  Builder& b = in[0].builder();
  return {b, emit_function(b, fn, F32, F32, mapped(in, std::mem_fn(&Term::reg)))};
}

Term polynomial(const Term& x, const std::vector<double>& coefficients) {
  Term sum = coefficients.back();
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = multiply_add(sum, x, coefficients[i]);
  return sum;
}

/// x + x^3 p(x^2).
Term odd_polynomial(const Term& x, const std::vector<double>& p) {
  return multiply_add(x * (x * x), polynomial(x * x, p), x);
}

/// The nearest whole number to x, which is below 2^22.
struct Nearest {
  explicit Nearest(const Term& x)
      : real(x + 0x1.8p23 - 0x1.8p23), integer((x + 0x1.8p23).as(U32) - 0x4B400000) {}
  Term real;
  Term integer;  ///< In two's complement.
};

Term power_of_two(const Term& n) { return ((n + 127) << 23).as(F32); }

/// x 2^n, in two steps, for an n beyond the exponents that there are.
Term scaled(const Term& x, const Term& n) {
  const Term half = (n.as(S32) >> 1).as(U32);
  return x * power_of_two(half) * power_of_two(n - half);
}

/// e^r - 1 - r, for |r| < 0.35.
Term exp_beyond_line(const Term& r) {
  return r * r * polynomial(r, {0.49999997, 0.16666542, 0.04166743, 0.0083668735, 0.0013871859});
}

/// e^x is (1 + above) 2^power.
struct Exponential {
  Term above;
  Term power;
};

Exponential exponential(const Term& x) {
  const Nearest n(x * log2e);
  const Term r = multiply_add(n.real, -kLn2Low, multiply_add(n.real, -kLn2High, x));
  return {r + exp_beyond_line(r), n.integer};
}

/// e^x 2^shift.
Term exp(const Term& x, int shift = 0) {
  const auto [above, power] = exponential(within(x, -105, 90));
  return scaled(1 + above, shift == 0 ? power : power + shift);
}

/// The same for an x whose result is sure to be a normal number.
Term tame_exp(const Term& x) {
  const auto [above, power] = exponential(x);
  return (1 + above) * power_of_two(power);
}

Term expm1(const Term& x) {
  const auto [above, power] = exponential(within(x, -20, 89));
  const Term half = power_of_two(power - 1);
  return select(size(x) < 0x1p-25, x, 2 * multiply_add(half, above, half - 0.5));
}

Term exp2(const Term& x) {
  const Term kept = within(x, -152, 129);
  const Nearest n(kept);
  const Term r = (kept - n.real) * ln2;
  return scaled(1 + (r + exp_beyond_line(r)), n.integer);
}

/// With so little error before the last rounding that exact results come out exact.
Term exp(const Sum& x) {
  const Term high = within(x.high, -110, 100);
  const Term low = select(high == x.high, x.low, 0);
  const Nearest n((high + low) * log2e);
  const Term first = multiply_add(n.real, -kLn2High, high);
  const Term second = multiply_add(n.real, -kLn2Low, low);
  const Term r = first + second;
  const Term lost = first - r + second;
  const Term curve =
      r * r *
      polynomial(r, {0.5, 0.16666666, 0.041666485, 0.008333541, 0.0013933225, 0.0001976691});
  const Term line = 1 + r;
  return scaled(line + (1 - line + r + (multiply_add(lost, r, lost) + curve)), n.integer);
}

/// A positive x as (1 + above) 2^power, with 1 + above between the roots of 1/2 and of 2.
struct Octave {
  Term above;
  Term power;
};

Octave octave(const Term& x) {
  constexpr uint32_t least = 0x3F3504F3;
  const Term is_subnormal = x.as(U32) < 0x800000;
  const Term bits = select(is_subnormal, x.as(U32).to(F32), x).as(U32) - least;
  const Term power = (bits.as(S32) >> 23) - select(is_subnormal, 149, x.make(S32, 0));
  return {((bits & 0x7FFFFF) + least).as(F32) - 1, power.to(F32)};
}

/// log(1 + f) - f.
Term log_beyond_line(const Term& f) {
  return f * f *
         polynomial(f, {-0.5, 0.3333333, -0.25000823, 0.2000125, -0.16623317, 0.14201263,
                        -0.13160148, 0.12764892, -0.07638549});
}

/// Gives a logarithm of x its values at zero, below it, at infinity and at NaN.
Term as_logarithm(const Term& usual, const Term& x) {
  const Term bits = x.as(U32);
  const Term other = select((bits << 1) == 0, -INFINITY, select(bits > kSign, NAN, x));
  return select(bits - 1 < 0x7F7FFFFF, usual, other);
}

/// log(x) + little.
Term log(const Term& x, const Term& little) {
  const auto [f, power] = octave(x);
  const Term low = log_beyond_line(f) + multiply_add(power, kLn2Low, little);
  return as_logarithm(multiply_add(power, kLn2High, f + low), x);
}

Term log1p(const Term& x) {
  const Term more = 1 + x;
  // What the sum lost, over the sum. Written so, a loose quotient does not show.
  const Term lost = x - (more - 1);
  const Term little = select(x < 256, lost - lost * ((more - 1) / more), 0);
  return select(size(x) < 0x1p-25, x, log(more, little));
}

Term log2(const Term& x) {
  const auto [f, power] = octave(x);
  return as_logarithm(f + multiply_add(f, log2e - 1, log_beyond_line(f) * log2e) + power, x);
}

/// Of a positive, finite x, as 2 atanh(f / (2 + f)). The high part has 12 bits.
Sum precise_log(const Term& x) {
  const auto [f, power] = octave(x);
  const Term s_high = upper(f / (2 + f));
  const Term s_low = (f - 2 * s_high - s_high * upper(f) - s_high * (f - upper(f))) / (2 + f);
  const Term s = s_high + s_low;
  const Term tail =
      s * (s * s) * polynomial(s * s, {0.6666666, 0.40000972, 0.28498793, 0.24278818});
  const Term rest = tail + multiply_add(power, kLn2Low, 2 * s_low);
  const Term high = upper(power * kLn2High + (2 * s_high + rest));
  return {high, power * kLn2High - high + 2 * s_high + rest};
}

Term log10(const Term& x) {
  constexpr double factor = std::numbers::log10e;
  constexpr double factor_high = 0x1.bccp-2;  // NOLINT(modernize-use-std-numbers)
  const auto [high, low] = precise_log(x);
  return as_logarithm(high * factor_high + multiply_add(high, factor - factor_high, low * factor),
                      x);
}

Term is_zero_or_not_finite(const Term& x) { return size(x).as(U32) - 1 >= 0x7F7FFFFF; }

Term cbrt(const Term& x) {
  const auto [high, low] = precise_log((x.as(U32) & ~kSign).as(F32));
  const Term third = upper(high * (1.0 / 3));
  const Term root = exp(Sum{third, (high - 3 * third + low) * (1.0 / 3)});
  return select(is_zero_or_not_finite(x), x, odd(root, x));
}

Term pow(const Term& x, const Term& y) {
  const Term a = (x.as(U32) & ~kSign).as(F32);
  const auto [high, low] = precise_log(a);
  const Term b = within(y, -0x1p40, 0x1p40);
  const Term usual = exp(Sum{upper(b) * high, multiply_add(b - upper(b), high, b * low)});
  const Term is_extreme = is_zero_or_not_finite(x);
  const Term result = select(is_extreme, select((a < 1) ^ (y < 0), 0, x.make(INFINITY)), usual);
  const auto is_whole = [](const Term& number) { return call(Fn::Floor, {number}) == number; };
  const Term with_sign = select(is_whole(b) & ~is_whole(b * 0.5), odd(result, x), result);
  const Term is_open = is_nan(x) | is_nan(y) | (is_negative(x) & ~is_extreme & ~is_whole(b));
  return select((y == 0) | (x == 1), 1, select(is_open, NAN, with_sign));
}

/// |x| is rest + quadrant pi/2, with |rest| about pi/4 at most.
struct Turn {
  Term quadrant;
  Term sine;  ///< Of the rest.
  Term cosine;
};

Turn turn(const Term& x) {
  const Term a = size(x);
  const Nearest n(a * (2 / pi));
  // Parts of pi/2, of which all but the last give exact products.
  Term near_rest = multiply_add(n.real, 0x1.2aep-18, multiply_add(n.real, -0x1.922p+0, a));
  near_rest = multiply_add(n.real, -0x1.184698p-44, multiply_add(n.real, 0x1.deap-31, near_rest));
  const Terms both = unless(a > 6400, {n.integer, near_rest}, [&] {
    const Term m = ((a.as(U32) & 0x7FFFFF) | 0x800000).to(U64);
    const Term first = (a.as(S32) >> 23) - 24;
    const Term turns =
        m * two_over_pi(first, 231) + ((m * (two_over_pi(first + 64, 295) >> 32)) >> 32);
    const Term fraction = (turns << 2).as(S64).to(F32) * 0x1p-64;
    const Term rest = multiply_add(fraction, pi / 2 - 1, fraction);
    return Terms{(((turns >> 61) + 1) >> 1).to(U32), select(a < INFINITY, rest, NAN)};
  });
  const Term& r = both[1];
  return {both[0], odd_polynomial(r, {-0.16666654, 0.008332106, -0.00019507846}),
          polynomial(r * r, {1, -0.5, 0.041666646, -0.0013887308, 2.4432093e-05})};
}

/// Of |x| + quadrants pi/2.
Term sine(const Term& x, int quadrants) {
  const Turn of = turn(x);
  const Term quadrant = of.quadrant + quadrants;
  return odd(select((quadrant & 1) == 0, of.sine, of.cosine), (quadrant << 30).as(F32));
}

Term tan(const Term& x) {
  const Turn of = turn(x);
  const Term is_even = (of.quadrant & 1) == 0;
  const Terms ratio{select(is_even, of.sine, -of.cosine), select(is_even, of.cosine, of.sine)};
  return select(size(x) < 0x1p-13, x, odd(exactly(Fn::Div, ratio), x));
}

/// asin |x| up to 1/2, and beyond it half of acos |x|.
Term half_arc(const Term& x) {
  const Term leg = select(size(x) > 0.5, exactly(Fn::Sqrt, {(1 - size(x)) * 0.5}), size(x));
  const Term arc =
      odd_polynomial(leg, {0.16666752, 0.074953094, 0.04546915, 0.024184778, 0.042158306});
  return select(size(x) > 1, NAN, arc);
}

/// quadrants pi/2 - angle.
Term short_of(int quadrants, const Term& angle) {
  return quadrants * kHalfPiHigh - (angle - quadrants * kHalfPiLow);
}

Term asin(const Term& x) {
  const Term arc = half_arc(x);
  return odd(select(size(x) > 0.5, short_of(1, 2 * arc), arc), x);
}

Term acos(const Term& x) {
  const Term arc = half_arc(x);
  return select(size(x) > 0.5, select(x < 0, short_of(2, 2 * arc), 2 * arc),
                short_of(1, odd(arc, x)));
}

/// By which both sides of a quotient are scaled, since a driver may multiply by the reciprocal.
Term scale_for(const Term& divisor) {
  return select(size(divisor) > 0x1p126, 0.25,
                select(size(divisor) < 0x1p-126, 0x1p24, divisor.make(1)));
}

Term atan2(const Term& y, const Term& x) {
  const Term is_steep = size(x) < size(y);
  const Term lesser = select(is_steep, size(x), size(y));
  const Term greater = select(is_steep, size(y), size(x));
  const Term scale = select(greater < 0x1p-40, 0x1p60, scale_for(greater));
  const Term t = select(lesser == greater, (greater != 0).to(F32),
                        exactly(Fn::Div, {lesser * scale, greater * scale}));
  const Term arc = odd_polynomial(t, {-0.33333153, 0.19993769, -0.14211024, 0.10665893,
                                      -0.075519934, 0.043209426, -0.01636652, 0.0029203598});
  const Term angle =
      select(is_steep, short_of(1, odd(arc, x)), select(is_negative(x), short_of(2, arc), arc));
  return odd(angle, y);
}

Term tanh(const Term& x) {
  const Term a = at_most(size(x), 10);
  const Term low = odd_polynomial(a, {-0.33333296, 0.13332346, -0.053879853, 0.021486726,
                                      -0.007946128, 0.0023013388, -0.00035843565});
  return odd(select(a < 1, low, 1 - 2 / (tame_exp(2 * a) + 1)), x);
}

/// (e^|x| + sign e^-|x|) / 2.
Term hyperbola(const Term& x, int sign) {
  const Term half = exp(size(x), -1);
  return half + exactly(Fn::Div, {x.make(0.25 * sign), at_most(half, 0x1p30)});
}

Term sinh(const Term& x) {
  const Term low =
      odd_polynomial(size(x), {0.16666667, 0.0083333105, 0.00019842896, 2.7822132e-06});
  return odd(select(size(x) < 1, low, hyperbola(x, -1)), x);
}

/// log(1 + usual), where that is log(2a) for a large a.
Term area(const Term& a, const Term& usual) {
  return log1p(select(a > 0x1p30, a, usual)) + select(a > 0x1p30, ln2, a.make(0));
}

Term asinh(const Term& x) {
  const Term a = size(x);
  const Term beyond = exactly(Fn::Div, {a * a, 1 + exactly(Fn::Sqrt, {multiply_add(a, a, 1)})});
  return odd(area(a, a + beyond), x);
}

Term acosh(const Term& x) {
  const Term t = x - 1;
  return select(x < 1, NAN, area(x, t + exactly(Fn::Sqrt, {multiply_add(t, t, 2 * t)})));
}

Term atanh(const Term& x) {
  const Term a = size(x);
  const Term usual = 0.5 * log1p(2 * (a + exactly(Fn::Div, {a * a, 1 - a})));
  return odd(select(a >= 1, select(a == 1, INFINITY, x.make(NAN)), usual), x);
}

/// For |x| < 1.
Term erf_near_zero(const Term& x) {
  const Term more = polynomial(x * x, {0.12837917, -0.37612626, 0.11283579, -0.026853347,
                                       0.005187162, -0.0007997853, 7.806903e-05});
  // The product alone might be subnormal.
  return select(size(x) < 0x1p-100, x * (2 * std::numbers::inv_sqrtpi), multiply_add(x, more, x));
}

Term erf(const Term& x) {
  const Term a = at_most(size(x), 4);
  const Term log_of_tail = polynomial(a - 1, {-1.8496056, -2.6389627, -0.8431724, -0.041262165,
                                              0.009452441, -0.0014806809, 8.992557e-05});
  return odd(select(a < 1, erf_near_zero(a), 1 - tame_exp(log_of_tail)), x);
}

Term erfc(const Term& x) {
  const Term a = at_most(size(x), 10.1);
  const Term t = exactly(Fn::Div, {x.make(2), 2 + a});
  const Term slow =
      t * polynomial(t - 0.5, {0.51079136, 0.6871607, 0.55894095, 0.14576802, -0.17189723,
                               -0.103561334, 0.09518651, 0.05151241, -0.056324128});
  const Term tail = slow * exp(Sum{-upper(a) * upper(a), (upper(a) - a) * (upper(a) + a)});
  return select(a < 0.5, 1 - erf_near_zero(x), select(x < 0, 2 - tail, tail));
}

Term round_away(const Term& x) {
  const Term below = call(Fn::Floor, {size(x)});
  return odd(below + (size(x) - below >= 0.5).to(F32), x);
}

/// Empty where the driver's will do.
Formula formula_for(Fn fn) {
  const auto unary = [](Term (*function)(const Term&)) -> Formula {
    return [function](const Term& x, const Term& /*same*/) { return function(x); };
  };
  switch (fn) {
    case Fn::RoundAway: return unary(round_away);
    case Fn::Cbrt: return unary(cbrt);
    case Fn::Exp: return unary([](const Term& x) { return exp(x); });
    case Fn::Expm1: return unary(expm1);
    case Fn::Exp2: return unary(exp2);
    case Fn::Log: return unary([](const Term& x) { return log(x, 0); });
    case Fn::Log1p: return unary(log1p);
    case Fn::Log2: return unary(log2);
    case Fn::Log10: return unary(log10);
    case Fn::Sin: return unary([](const Term& x) { return odd(sine(x, 0), x); });
    case Fn::Cos: return unary([](const Term& x) { return sine(x, 1); });
    case Fn::Tan: return unary(tan);
    case Fn::Asin: return unary(asin);
    case Fn::Acos: return unary(acos);
    case Fn::Sinh: return unary(sinh);
    case Fn::Cosh: return unary([](const Term& x) { return hyperbola(x, 1); });
    case Fn::Tanh: return unary(tanh);
    case Fn::Asinh: return unary(asinh);
    case Fn::Acosh: return unary(acosh);
    case Fn::Atanh: return unary(atanh);
    case Fn::Erf: return unary(erf);
    case Fn::Erfc: return unary(erfc);
    case Fn::Pow: return pow;
    case Fn::Atan2: return atan2;
    case Fn::Div:
      return [](const Term& x, const Term& y) { return x * scale_for(y) / (y * scale_for(y)); };
    case Fn::Rem:
      return [](const Term& x, const Term& y) { return remainder(x.as(U32), y.as(U32)).as(F32); };
    default: return {};
  }
}

/// A sum with 2^13 times the power of two below |x| has float16's last place.
Term round_to_float16(const Term& x, const Term& /*same*/) {
  const Term a = size(x);
  const Term step = (max(a.as(U32) & 0x7F800000, 0x38800000) + (13 << 23)).as(F32);
  return odd(select(a < 65520, a + step - step, a * INFINITY), x);
}

}  // namespace
}  // namespace routines

const Routine* float32_routine(Fn fn) {
  const routines::Formula formula = routines::formula_for(fn);
  if (!formula) return nullptr;
  return &routines::define(text("f32_{}", name(fn)), std::vector(arity(fn), DType::F32), formula);
}

const Routine& float16_rounding() {
  return routines::define("round_to_f16", {DType::F32}, routines::round_to_float16);
}

const Routine& saturating_conversion(DType from, DType to) {
  using routines::Term;
  return routines::define(
      text("saturate_{}_to_{}", name(from), name(to)), {from},
      [&](const Term& x, const Term& /*same*/) {
        const Term is_beyond =
            x >= std::ldexp(1.0, static_cast<int>(bits_of(to)) - (is_signed(to) ? 1 : 0));
        const Term kept = select(is_beyond, 0, max(x, Scalar::of(to, -INFINITY).real()));
        const DType roomy = integer_type(std::max<int64_t>(bytes_of(to), 4), is_signed(to));
        return select(is_beyond, x.make(to, INFINITY), kept.to(roomy).to(to));
      });
}

}  // namespace anygpu
