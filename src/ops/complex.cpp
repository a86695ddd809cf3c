#include "ops/complex.hpp"

#include <cmath>
#include <limits>
#include <numbers>

#include "base/error.hpp"

namespace anygpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The parts, if complex_of() made the number.
std::optional<std::pair<Value, Value>> known_parts(const Expr& z) {
  const Graph& graph = z.graph();
  bool fits = true;
  const auto operand = [&](Value value, Fn fn, size_t number, DType dtype) {
    const Node& node = graph.producer(value);
    fits = fits && node.is(fn) && graph.dtype(node.operands[number]) == dtype;
    return fits ? node.operands[number] : value;
  };
  const auto part_behind = [&](Value wide) {
    return operand(operand(wide, Fn::Convert, 0, DType::U32), Fn::Bitcast, 0, DType::F32);
  };
  const Value both = operand(z.value(), Fn::Bitcast, 0, DType::U64);
  const Value upper = operand(both, Fn::Or, 1, DType::U64);
  const Value real = part_behind(operand(both, Fn::Or, 0, DType::U64));
  const Value imag = part_behind(operand(upper, Fn::ShiftLeft, 0, DType::U64));
  const auto shift = graph.splat_value(operand(upper, Fn::ShiftLeft, 1, DType::U64));
  return fits && shift && shift->bits == 32 ? std::optional(std::pair(real, imag)) : std::nullopt;
}

Expr part_of(const Expr& z, int shift) {
  if (const auto scalar = z.graph().splat_value(z.value())) {
    return z.with(splat(z.graph(), {DType::F32, scalar->bits >> shift & UINT32_MAX}, z.shape()));
  }
  if (const auto parts = known_parts(z)) return z.with(shift == 0 ? parts->first : parts->second);
  const Expr bits = z.bits_as(DType::U64);
  return (shift == 0 ? bits : bits >> shift).to(DType::U32).bits_as(DType::F32);
}

Expr of(Fn fn, const Expr& x) { return apply(fn, {x}); }

Expr with_sign_of(const Expr& size, const Expr& sign) {
  return where(sign.bits_as(DType::S32) < 0, -size, size);
}

/// Smith's way, which forms no square.
Expr quotient(const Expr& a, const Expr& b, const Expr& c, const Expr& d) {
  const Expr is_steep = magnitude(c) < magnitude(d);
  const Expr ratio = where(is_steep, c, d) / where(is_steep, d, c);
  const Expr scale = where(is_steep, d + ratio * c, c + ratio * d);
  const Expr real = where(is_steep, a * ratio + b, b * ratio + a) / scale;
  const Expr imag = where(is_steep, b * ratio - a, b - a * ratio) / scale;
  const Expr by_zero = equal(c, 0) & equal(d, 0);
  const Expr by_infinity = is_finite(a) & is_finite(b) & equal(hypotenuse(c, d), kInfinity);
  return complex_of(where(by_zero, a / c, where(by_infinity & is_nan(real), 0, real)),
                    where(by_zero, b / c, where(by_infinity & is_nan(imag), 0, imag)));
}

Expr square_root(const Expr& a, const Expr& b) {
  // Scaled by an even power of two, so that the sum stays in range.
  const Expr is_huge = larger(magnitude(a), magnitude(b)) > 1e30;
  const Expr scale = where(is_huge, a.filled(0.25), 1);
  const Expr half_sum = (magnitude(a) * scale + hypotenuse(a * scale, b * scale)) / 2;
  const Expr is_upright = equal(magnitude(b), kInfinity);
  const Expr large = where(is_upright, kInfinity, root(half_sum) * where(is_huge, a.filled(2), 1));
  const Expr small = where(equal(large, 0) | is_upright, large, magnitude(b) / (2 * large));
  return complex_of(where(a < 0, small, large), with_sign_of(where(a < 0, large, small), b));
}

/// exp(a) times a factor, where exp(a) alone may be too large.
Expr grown(const Expr& a, const Expr& factor) {
  const Expr half = of(Fn::Exp, a / 2);
  return where(equal(factor, 0), factor,
               where(a > 80, half * factor * half, of(Fn::Exp, a) * factor));
}

/// log(hypot(a, b)). Near the unit circle that is taken from `excess`, a^2 + b^2 - 1.
Expr log_length(const Expr& a, const Expr& b, const Expr& excess) {
  const Expr most = larger(magnitude(a), magnitude(b));
  const Expr far = where(most > 1e30, of(Fn::Log, hypotenuse(a / 2, b / 2)) + std::numbers::ln2,
                         of(Fn::Log, hypotenuse(a, b)));
  return where(magnitude(excess) < 0.5, of(Fn::Log1p, excess) / 2, far);
}

Expr cosine(const Expr& a, const Expr& b, const Expr& of_a, const Expr& other) {
  const Expr size = magnitude(b);
  const Expr sinh = with_sign_of((of(Fn::Expm1, size) - of(Fn::Expm1, -size)) / 2, b);
  const Expr cosh = (of(Fn::Exp, size) + of(Fn::Exp, -size)) / 2;
  const Expr is_far = size > 80;
  const Expr imag =
      where(is_far, grown(size, with_sign_of(a.filled(0.5), b) * other), other * sinh);
  return complex_of(where(is_far, grown(size, of_a / 2), of_a * cosh), imag);
}

Expr hyperbolic_tangent(const Expr& a, const Expr& b) {
  // Kahan's form, in which nothing cancels.
  const Expr tangent = of(Fn::Tan, b);
  const Expr secant = 1 + tangent * tangent;
  const Expr sinh = (of(Fn::Expm1, a) - of(Fn::Expm1, -a)) / 2;
  const Expr scale = 1 + secant * sinh * sinh;
  const Expr is_far = magnitude(a) > 11;
  const Expr faint = 4 * tangent / secant * of(Fn::Exp, -2 * magnitude(a));
  return complex_of(where(is_far, of(Fn::Sign, a), secant * root(1 + sinh * sinh) * sinh / scale),
                    where(is_far, faint, tangent / scale));
}

Expr times_i(const Expr& z) { return complex_of(-imag_part(z), real_part(z)); }

Expr on_one(Fn fn, const Expr& z) {
  const Expr a = real_part(z);
  const Expr b = imag_part(z);
  switch (fn) {
    case Fn::Neg: return complex_of(-a, -b);
    case Fn::Abs: return hypotenuse(a, b);
    case Fn::Sign: return where(equal(z, 0), z, z / hypotenuse(a, b));
    case Fn::Sqrt: return square_root(a, b);
    case Fn::Rsqrt: return 1 / square_root(a, b);
    case Fn::Exp: return complex_of(grown(a, of(Fn::Cos, b)), grown(a, of(Fn::Sin, b)));
    case Fn::Expm1: {
      const Expr sine = of(Fn::Sin, b / 2);
      const Expr near = of(Fn::Expm1, a) * of(Fn::Cos, b) - 2 * sine * sine;
      return complex_of(where(a > 80, grown(a, of(Fn::Cos, b)), near), grown(a, of(Fn::Sin, b)));
    }
    case Fn::Log: {
      const Expr most = larger(magnitude(a), magnitude(b));
      const Expr least = smaller(magnitude(a), magnitude(b));
      return complex_of(log_length(a, b, (most - 1) * (most + 1) + least * least),
                        apply(Fn::Atan2, {b, a}));
    }
    case Fn::Log1p:
      return complex_of(log_length(a + 1, b, a * (a + 2) + b * b), apply(Fn::Atan2, {b, a + 1}));
    case Fn::Sin: return cosine(a, b, of(Fn::Sin, a), of(Fn::Cos, a));
    case Fn::Cos: return cosine(a, b, of(Fn::Cos, a), -of(Fn::Sin, a));
    case Fn::Tanh: return hyperbolic_tangent(a, b);
    case Fn::Tan: return -times_i(hyperbolic_tangent(-b, a));
    default: fail(Fault::Unsupported, "{} of complex numbers is not supported", name(fn));
  }
}

Expr on_two(Fn fn, const Expr& z, const Expr& w) {
  const Expr a = real_part(z);
  const Expr b = imag_part(z);
  const Expr c = real_part(w);
  const Expr d = imag_part(w);
  switch (fn) {
    case Fn::Add:
    case Fn::Sub: return complex_of(apply(fn, {a, c}), apply(fn, {b, d}));
    case Fn::Mul: return complex_of(a * c - b * d, a * d + b * c);
    case Fn::Div: return quotient(a, b, c, d);
    case Fn::Pow:
      return where(equal(w, 0) | equal(z, 1), 1,
                   where(equal(z, 0) & (c > 0), 0, of(Fn::Exp, w * of(Fn::Log, z))));
    case Fn::Atan2: return -times_i(of(Fn::Log, (w + times_i(z)) / root(w * w + z * z)));
    case Fn::Eq: return equal(a, c) & equal(b, d);
    case Fn::Ne: return !equal(z, w);
    case Fn::Lt:
    case Fn::Le: return where(equal(a, c), apply(fn, {b, d}), a < c);
    case Fn::Max: return where(z > w, z, w);
    case Fn::Min: return where(z < w, z, w);
    default: fail(Fault::Unsupported, "{} of complex numbers is not supported", name(fn));
  }
}

}  // namespace

Expr hypotenuse(const Expr& a, const Expr& b) {
  const Expr most = larger(magnitude(a), magnitude(b));
  const Expr ratio = smaller(magnitude(a), magnitude(b)) / most;
  const Expr length = where(is_nan(ratio), most, most * root(1 + ratio * ratio));
  return where(equal(magnitude(a), kInfinity) | equal(magnitude(b), kInfinity), kInfinity, length);
}

Expr complex_of(const Expr& real, const Expr& imag) {
  if (real.dtype() != DType::F32 || imag.dtype() != DType::F32) {
    fail(Fault::Unsupported, "complex128 is not supported: use complex64");
  }
  const auto wide = [](const Expr& part) { return part.bits_as(DType::U32).to(DType::U64); };
  const Expr lower = wide(real);
  return (lower | wide(imag) << 32).bits_as(DType::C64);
}

Expr real_part(const Expr& z) { return is_complex(z.dtype()) ? part_of(z, 0) : z; }

Expr imag_part(const Expr& z) { return is_complex(z.dtype()) ? part_of(z, 32) : z.filled(0); }

Expr conjugate(const Expr& z) {
  return is_complex(z.dtype()) ? complex_of(real_part(z), -imag_part(z)) : z;
}

Expr squared_magnitude(const Expr& z) {
  const Expr square = real_part(z) * real_part(z);
  return is_complex(z.dtype()) ? square + imag_part(z) * imag_part(z) : square;
}

Expr apply_to_complex(Fn fn, const Exprs& operands) {
  require(
      std::ssize(operands) == arity(fn) && operands[0].graph().type(operands[0].value()) ==
                                               operands[0].graph().type(operands.back().value()),
      "the operands of {} do not agree", name(fn));
  return arity(fn) == 1 ? on_one(fn, operands[0]) : on_two(fn, operands[0], operands[1]);
}

Expr multiply_in_parts(const Expr& a, const Expr& b,
                       const std::function<Expr(const Expr&, const Expr&)>& multiply) {
  Expr real = multiply(real_part(a), real_part(b));
  Expr imag = real.filled(0);
  if (is_complex(a.dtype())) imag = multiply(imag_part(a), real_part(b));
  if (is_complex(b.dtype())) imag = imag + multiply(real_part(a), imag_part(b));
  if (is_complex(a.dtype()) && is_complex(b.dtype())) {
    real = real - multiply(imag_part(a), imag_part(b));
  }
  return complex_of(real, imag);
}

}  // namespace anygpu
