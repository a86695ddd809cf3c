#include <numbers>

#include "frontends/torch/aten/call.hpp"
#include "ops/complex.hpp"
#include "ops/layers.hpp"
#include "ops/random_bits.hpp"

namespace anygpu::aten {
namespace {

Expr in(Call& call, const std::string& argument = "self") {
  return call.operand(argument, call.work_dtype());
}

/// Rounded to the operands' common type first. A remainder by 2049 is no rounded one by 2048.
Expr in_common(Call& call, const std::string& argument = "self") {
  return call.operand(argument, call.common_dtype()).to(computed_as(call.common_dtype()));
}

Expr of(Fn fn, const Expr& x) { return apply(fn, {x}); }

template <class Formula>
Lowering unary(Formula formula) {
  return [formula](Call& call) { return Exprs{formula(in(call))}; };
}

template <class Formula>
Lowering binary(Formula formula) {
  return [formula](Call& call) {
    const Expr a = in(call);
    return Exprs{formula(a, in(call, "other"))};
  };
}

Expr rounded(Fn fn, const Expr& x) { return is_float(x.dtype()) ? of(fn, x) : x; }

Expr truncated(const Expr& x) { return where(x < 0, rounded(Fn::Ceil, x), rounded(Fn::Floor, x)); }

Expr sign_bit(const Expr& x) {
  return (is_float(x.dtype()) ? x.bits_as(integer_type(bytes_of(x.dtype()), true)) : x) < 0;
}

Expr is_of_other_sign(const Expr& rest, const Expr& divisor) {
  return (!equal(rest, 0)) & ((rest < 0) ^ (divisor < 0));
}

Expr checked_divisor(Call& call, const Expr& divisor) {
  if (!is_integer(divisor.dtype())) return divisor;
  if (call.is_number("other")) {
    require(call.real("other") != 0, "ZeroDivisionError");
  } else {
    call.refuse_where(equal(divisor, 0),
                      "ZeroDivisionError: an earlier op divided whole numbers by zero");
  }
  return divisor;
}

Exprs floor_divide(Call& call) {
  const Expr a = in(call);
  const Expr b = checked_divisor(call, in(call, "other"));
  const Expr rest = a % b;
  const Expr quotient = (a - rest) / b - is_of_other_sign(rest, b).to(a.dtype());
  if (!is_float(a.dtype())) return {quotient};
  return {where(equal(b, 0), a / b,
                where(equal(quotient, 0), quotient * (a / b), of(Fn::RoundEven, quotient)))};
}

Exprs divide(Call& call) {
  if (call.word("rounding_mode") == "floor") return floor_divide(call);
  const Expr a = in(call);
  const Expr quotient = a / checked_divisor(call, in(call, "other"));
  return {call.word("rounding_mode") == "trunc" ? truncated(quotient) : quotient};
}

Exprs power(Call& call) {
  const Expr x = in(call);
  if (!call.is_number("exponent")) return {apply(Fn::Pow, {x, in(call, "exponent")})};
  const double exponent = call.real("exponent");
  require(exponent >= 0 || !is_integer(x.dtype()),
          "Integers to negative integer powers are not allowed.");
  if (exponent == 0) return {x.filled(1)};
  if (std::abs(exponent) == 0.5) return {of(exponent > 0 ? Fn::Sqrt : Fn::Rsqrt, x)};
  if (!contains(std::array{-2.0, -1.0, 1.0, 2.0, 3.0}, exponent))
    return {apply(Fn::Pow, {x, in(call, "exponent")})};
  Expr result = x;
  for (int factors = 1; factors < std::abs(exponent); ++factors) result = result * x;
  return {exponent > 0 ? result : 1 / result};
}

Exprs round_to_decimals(Call& call) {
  const Expr x = in(call);
  const int64_t decimals = call.has("decimals") ? call.integer("decimals") : 0;
  const double scale = std::pow(10.0, std::abs(decimals));
  return {decimals < 0 ? rounded(Fn::RoundEven, x / scale) * scale
                       : rounded(Fn::RoundEven, x * scale) / scale};
}

/// A number beyond the range of a type of whole numbers stands for that range's end.
Expr bound(Call& call, const char* argument) {
  const DType dtype = call.work_dtype();
  if (!call.is_number(argument) || !is_integer(dtype) || bytes_of(dtype) == 8)
    return in(call, argument);
  const Expr given = call.number(argument, DType::S64);
  return smaller(larger(given, Scalar::of(dtype, -INFINITY).real()),
                 Scalar::of(dtype, INFINITY).real())
      .to(dtype);
}

Exprs clamp(Call& call) {
  Expr x = in(call);
  if (call.has("min")) x = larger(x, bound(call, "min"));
  return {call.has("max") ? smaller(x, bound(call, "max")) : x};
}

Exprs interpolate(Call& call) {
  const Expr start = in(call);
  const Expr end = in(call, "end");
  const Expr weight = in(call, "weight");
  const Expr gap = end - start;
  return {where(magnitude(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))};
}

Lowering comparison(Fn fn, bool swaps) {
  return [=](Call& call) {
    const Expr a = in_common(call);
    const Expr b = in_common(call, "other");
    return Exprs{swaps ? apply(fn, {b, a}) : apply(fn, {a, b})};
  };
}

Lowering bitwise(Fn fn) {
  return [fn](Call& call) {
    const Expr a = call.operand("self", call.common_dtype());
    const Fn by_type = fn == Fn::ShiftRight && is_signed(a.dtype()) ? Fn::ShiftRightSigned : fn;
    return Exprs{arity(fn) == 1 ? of(fn, a)
                                : apply(by_type, {a, call.operand("other", a.dtype())})};
  };
}

void require_real(const Call& call) {
  if (!is_float(call.result().dtype)) fail(Fault::Unsupported, "it needs floats");
}

Exprs uniform(Call& call) {
  require_real(call);
  require(call.real("from") <= call.real("to"), "from={} is above to={}", call.real("from"),
          call.real("to"));
  const Expr unit = unit_interval(call.random_words(call.result().shape), call.result().dtype);
  const Expr from = call.number("from", unit.dtype());
  const Expr to = call.number("to", unit.dtype());
  const Expr drawn = (from + unit * (to - from)).to(call.result().dtype).to(unit.dtype());
  return {where(drawn < to, drawn, from)};
}

Exprs normal(Call& call) {
  require_real(call);
  const DType dtype = computed_as(call.result().dtype);
  const Expr standard = standard_normal(call.random_words(call.result().shape), dtype);
  const Expr spread = standard * call.number("std", dtype);
  return {spread + call.number("mean", dtype)};
}

Exprs whole_at_random(Call& call) {
  const Exprs words = call.random_words(call.result().shape);
  const Expr bits = words[0].to(DType::U64) << 32 | words[1].to(DType::U64);
  const auto whole = [&](uint64_t value) {
    return bits.with(splat(call.graph(), {DType::U64, value}, {}));
  };
  const auto from = static_cast<uint64_t>(call.integer("from"));
  return {(bits % whole(call.integer("to") - from) + whole(from)).bits_as(DType::S64)};
}

}  // namespace

Lowerings pointwise_lowerings() {
  using E = const Expr&;
  const auto is_approximate = [](Call& c) { return c.word("approximate") == "tanh"; };
  const auto scaled = [](Call& c, const char* argument) {
    const Expr x = in(c, argument);
    const bool is_truth = c.common_dtype() == DType::Pred;
    return x * (is_truth ? in_common(c, "alpha") : in(c, "alpha"));
  };
  Lowerings table{
      {"add",
       [=](Call& c) {
         const Expr a = in(c);
         return Exprs{a + scaled(c, "other")};
       }},
      {"sub",
       [=](Call& c) {
         const Expr a = in(c);
         return Exprs{a - scaled(c, "other")};
       }},
      {"rsub",
       [=](Call& c) {
         const Expr a = in(c, "other");
         return Exprs{a - scaled(c, "self")};
       }},
      {"addcmul",
       [](Call& c) { return Exprs{in(c) + in(c, "value") * in(c, "tensor1") * in(c, "tensor2")}; }},
      {"addcdiv",
       [](Call& c) { return Exprs{in(c) + in(c, "value") * in(c, "tensor1") / in(c, "tensor2")}; }},
      {"div", divide},
      {"floor_divide", floor_divide},
      {"fmod",
       [](Call& c) {
         const Expr b = checked_divisor(c, in_common(c, "other"));
         return Exprs{in_common(c) % b};
       }},
      {"remainder",
       [](Call& c) {
         const Expr b = checked_divisor(c, in_common(c, "other"));
         return Exprs{floor_remainder(in_common(c), b)};
       }},
      {"pow", power},
      {"round", round_to_decimals},
      {"clamp", clamp},
      {"clamp_min", clamp},
      {"clamp_max", clamp},
      {"lerp", interpolate},
      {"mul", binary([](E a, E b) { return a * b; })},
      {"maximum", binary([](E a, E b) { return larger(a, b); })},
      {"minimum", binary([](E a, E b) { return smaller(a, b); })},
      {"atan2", binary([](E a, E b) { return apply(Fn::Atan2, {a, b}); })},
      {"hypot", binary([](E a, E b) { return hypotenuse(a, b); })},
      {"eq", comparison(Fn::Eq, false)},
      {"ne", comparison(Fn::Ne, false)},
      {"lt", comparison(Fn::Lt, false)},
      {"le", comparison(Fn::Le, false)},
      {"gt", comparison(Fn::Lt, true)},
      {"ge", comparison(Fn::Le, true)},
      {"bitwise_not", bitwise(Fn::Not)},
      {"bitwise_and", bitwise(Fn::And)},
      {"bitwise_or", bitwise(Fn::Or)},
      {"bitwise_xor", bitwise(Fn::Xor)},
      {"bitwise_left_shift", bitwise(Fn::ShiftLeft)},
      {"bitwise_right_shift", bitwise(Fn::ShiftRight)},
      {"__lshift__", bitwise(Fn::ShiftLeft)},
      {"__rshift__", bitwise(Fn::ShiftRight)},
      {"floor", unary([](E x) { return rounded(Fn::Floor, x); })},
      {"ceil", unary([](E x) { return rounded(Fn::Ceil, x); })},
      {"trunc", unary(truncated)},
      {"sign", unary([](E x) { return (x > 0).to(x.dtype()) - (x < 0).to(x.dtype()); })},
      {"signbit", unary(sign_bit)},
      {"atan", unary([](E x) { return apply(Fn::Atan2, {x, 1}); })},
      {"reciprocal", unary([](E x) { return 1 / x; })},
      {"sigmoid", unary(sigmoid)},
      {"relu", unary([](E x) { return larger(x, 0); })},
      {"conj_physical", unary(conjugate)},
      {"_conj_physical", unary(conjugate)},
      {"complex",
       [](Call& c) {
         return Exprs{complex_of(with_rank(c.tensor("real"), c.result().rank()),
                                 with_rank(c.tensor("imag"), c.result().rank()))};
       }},
      {"gelu", [=](Call& c) { return Exprs{in(c)*gelu_gate(in(c), is_approximate(c))}; }},
      {"gelu_backward",
       [=](Call& c) { return Exprs{in(c, "grad_output") * gelu_slope(in(c), is_approximate(c))}; }},
      {"threshold_backward",
       [](Call& c) { return Exprs{where(in(c) <= c.real("threshold"), 0, in(c, "grad_output"))}; }},
      {"where",
       [](Call& c) {
         const DType dtype = c.result().dtype;
         return Exprs{where(c.operand("condition", DType::Pred), c.operand("self", dtype),
                            c.operand("other", dtype))};
       }},
      {"masked_fill",
       [](Call& c) {
         const DType dtype = c.result().dtype;
         return Exprs{where(c.operand("mask", DType::Pred), c.operand("value", dtype),
                            c.operand("self", dtype))};
       }},
      {"uniform", uniform},
      {"normal", normal},
      {"random", whole_at_random},
      {"_assert_async",
       [](Call& c) {
         c.refuse_where(!c.tensor().to(DType::Pred),
                        c.has("assert_msg") ? c.word("assert_msg") : "an earlier assertion failed");
         return Exprs();
       }},
  };
  for (const Fn fn :
       {Fn::Abs,  Fn::Neg,   Fn::Sqrt,  Fn::Rsqrt, Fn::Exp,   Fn::Exp2,  Fn::Expm1, Fn::Log,
        Fn::Log2, Fn::Log10, Fn::Log1p, Fn::Sin,   Fn::Cos,   Fn::Tan,   Fn::Asin,  Fn::Acos,
        Fn::Sinh, Fn::Cosh,  Fn::Tanh,  Fn::Asinh, Fn::Acosh, Fn::Atanh, Fn::Erf,   Fn::Erfc}) {
    table.emplace(name(fn), unary([fn](E x) { return of(fn, x); }));
  }
  return table;
}

}  // namespace anygpu::aten
