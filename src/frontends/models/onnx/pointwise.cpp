#include "frontends/models/onnx/call.hpp"
#include "ops/random_bits.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;
using E = const Expr&;

Expr of(Fn fn, E x) { return apply(fn, {x}); }

Lowering unary(const std::function<Expr(C, E)>& formula) {
  return [formula](C call) { return Data{call.narrow(formula(call, call.wide()))}; };
}

/// Whole numbers go through floats.
Lowering floating(const std::function<Expr(C, E)>& formula) {
  return unary([formula](C call, E x) {
    return formula(call, is_integer(x.dtype()) ? x.to(DType::F32) : x);
  });
}

/// Of any number of inputs, from the left.
Expr folded(C call, const std::function<Expr(E, E)>& formula) {
  Expr total = call.wide();
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    const Exprs pair = with_equal_ranks({total, call.wide(i)});
    total = formula(pair[0], pair[1]);
  }
  return total;
}

Lowering variadic(const std::function<Expr(E, E)>& formula) {
  return [formula](C call) { return Data{call.narrow(folded(call, formula))}; };
}

Lowering comparison(Fn fn, bool swaps) {
  return [=](C call) {
    const Exprs pair = with_equal_ranks({call.wide(swaps ? 1 : 0), call.wide(swaps ? 0 : 1)});
    return Data{apply(fn, {pair[0], pair[1]})};
  };
}

Data power(C call) {
  const Exprs pair = with_equal_ranks({call.wide(0), call.wide(1)});
  const DType dtype =
      is_integer(pair[0].dtype()) && is_float(pair[1].dtype()) ? pair[1].dtype() : pair[0].dtype();
  const Expr x = pair[0].to(dtype);
  const Expr exponent = pair[1].to(dtype);
  const std::optional<Scalar> fixed = call.graph().splat_value(call.in(1).value());
  if (fixed && !is_encoded(fixed->dtype) && fixed->real() == 3 && exponent.elements() == 1)
    return {call.narrow(x * x * x)};
  const Expr raised = apply(Fn::Pow, {x, exponent});
  if (dtype == pair[0].dtype()) return {call.narrow(raised)};
  // A whole result must not fall to the number below for its last bit.
  const Expr nearest = of(Fn::RoundEven, raised);
  return {call.narrow(
      where(magnitude(raised - nearest) <= magnitude(nearest) * 0x1p-20, nearest, raised))};
}

Data clip(C call) {
  Expr x = call.wide();
  for (const auto& [fn, name, input] :
       {std::tuple(Fn::Max, "min", 1), std::tuple(Fn::Min, "max", 2)}) {
    if (call.has(input)) x = apply(fn, {x, call.wide(input).reshaped({})});
    if (call.has_attribute(name)) x = apply(fn, {x, call.real(name, 0)});
  }
  return {call.narrow(x)};
}

Data shift(C call) {
  const Fn right = is_signed(call.in().dtype()) ? Fn::ShiftRightSigned : Fn::ShiftRight;
  const Fn fn = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Fn::ShiftLeft : right;
  return {folded(call, [&](E a, E b) { return apply(fn, {a, b}); })};
}

Expr gelu(C call, E x) {
  return x * gelu_gate(x, call.choice("approximate", {"none", "tanh"}) == "tanh");
}
Expr swish(C call, E x) { return x * sigmoid(x * call.real("alpha", 1)); }
Expr hard_sigmoid(E x, double slope, double middle) {
  return smaller(larger(x * slope + middle, 0), 1);
}

Data random(C call) {
  const Shape shape = call.has(0) ? call.in().shape() : as_shape(call.integers("shape"));
  const DType dtype = call.dtype("dtype", call.has(0) ? call.in().dtype() : DType::F32);
  const Exprs words = call.random_words(shape);
  if (call.op.type == "Bernoulli")
    return {(unit_interval(words, call.wide().dtype()) < call.wide()).to(dtype)};
  require(is_float(dtype), "it draws floats");
  if (call.op.type.starts_with("RandomNormal"))
    return {
        (standard_normal(words, computed_as(dtype)) * call.real("scale", 1) + call.real("mean", 0))
            .to(dtype)};
  const double low = call.real("low", 0);
  return {(unit_interval(words, dtype) * (call.real("high", 1) - low) + low).to(dtype)};
}

Data dropout(C call) {
  const Expr x = call.wide();
  if (call.known(2, 0) == 0)
    return {call.in(),
            call.number(1, call.opset() < 10 ? call.in().dtype() : DType::Pred, x.shape())};
  const Expr ratio =
      call.has(1) ? call.in(1).reshaped({}).to(x.dtype()) : call.number(0.5, x.dtype());
  const Expr stays = unit_interval(call.random_words(x.shape()), x.dtype()) >= ratio;
  return {call.narrow(where(stays, x / (1 - ratio), 0)), stays};
}

}  // namespace

Lowerings pointwise_lowerings() {
  Lowerings table{
      {"Pow", power},
      {"Clip", clip},
      {"BitShift", shift},
      {"Dropout", dropout},
      {"Mod",
       [](C c) {
         require(c.flag("fmod") || !is_float(c.in().dtype()) || c.opset() >= 28,
                 "'fmod' must be 1 for floats in this opset");
         return Data{c.narrow(
             folded(c, [&](E a, E b) { return c.flag("fmod") ? a % b : floor_remainder(a, b); }))};
       }},
      {"Mean",
       [](C c) {
         return Data{c.narrow(folded(c, [](E a, E b) { return a + b; }) /
                              static_cast<double>(c.inputs.size()))};
       }},
      {"PRelu",
       variadic([](E x, E slope) { return where(x < 0, x * slope.spread(x.shape()), x); })},
      {"Equal", comparison(Fn::Eq, false)},
      {"Less", comparison(Fn::Lt, false)},
      {"LessOrEqual", comparison(Fn::Le, false)},
      {"Greater", comparison(Fn::Lt, true)},
      {"GreaterOrEqual", comparison(Fn::Le, true)},
      {"Not", [](C c) { return Data{!c.in()}; }},
      {"IsNaN", [](C c) { return Data{is_nan(c.wide())}; }},
      {"IsInf",
       [](C c) {
         const Expr x = c.wide();
         return Data{equal(x, c.flag("detect_positive", true) ? INFINITY : NAN) |
                     equal(x, c.flag("detect_negative", true) ? -INFINITY : NAN)};
       }},
      {"Where",
       [](C c) {
         const Exprs all = with_equal_ranks({c.in(0), c.in(1), c.in(2)});
         return Data{where(all[0], all[1], all[2])};
       }},
      {"Reciprocal", unary([](C, E x) { return 1 / x; })},
      {"Atan", unary([](C, E x) { return apply(Fn::Atan2, {x, 1}); })},
      {"Relu", unary([](C, E x) { return larger(x, 0); })},
      {"Sigmoid", unary([](C, E x) { return sigmoid(x); })},
      {"Softplus", unary([](C, E x) { return softplus(x); })},
      {"Softsign", unary([](C, E x) { return x / (1 + magnitude(x)); })},
      {"Mish", unary([](C, E x) { return x * of(Fn::Tanh, softplus(x)); })},
      {"Gelu", unary(gelu)},
      {"Swish", unary(swish)},
      {"GeGLU", unary([](C c, E x) { return gelu(c, x) * c.wide(1); })},
      {"SwiGLU", unary([](C c, E x) { return swish(c, x) * c.wide(1); })},
      {"LeakyRelu", unary([](C c, E x) { return where(x < 0, x * c.real("alpha", 0.01), x); })},
      {"ThresholdedRelu", unary([](C c, E x) { return where(x > c.real("alpha", 1), x, 0); })},
      {"Elu",
       unary([](C c, E x) { return where(x < 0, of(Fn::Expm1, x) * c.real("alpha", 1), x); })},
      {"Celu", unary([](C c, E x) {
         return where(x < 0, of(Fn::Expm1, x / c.real("alpha", 1)) * c.real("alpha", 1), x);
       })},
      {"Selu", unary([](C c, E x) {
         return where(x < 0, of(Fn::Expm1, x) * c.real("alpha", 1.6732632423543772), x) *
                c.real("gamma", 1.0507009873554805);
       })},
      {"HardSigmoid",
       unary([](C c, E x) { return hard_sigmoid(x, c.real("alpha", 0.2), c.real("beta", 0.5)); })},
      {"HardSwish", unary([](C, E x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); })},
      {"Shrink", floating([](C c, E x) {
         return where(magnitude(x) > c.real("lambd", 0.5), x - of(Fn::Sign, x) * c.real("bias", 0),
                      0);
       })},
      {"Erf", floating([](C, E x) { return of(Fn::Erf, x); })},
  };
  using enum Fn;
  // clang-format off
  for (const auto& [name, fn] : std::initializer_list<std::pair<const char*, Fn>>{
      {"Abs", Abs}, {"Acos", Acos}, {"Acosh", Acosh}, {"Asin", Asin}, {"Asinh", Asinh},
      {"Atanh", Atanh}, {"BitwiseNot", Not}, {"Ceil", Ceil}, {"Cos", Cos}, {"Cosh", Cosh},
      {"Exp", Exp}, {"Expm1", Expm1}, {"Floor", Floor}, {"Log", Log}, {"Log1p", Log1p},
      {"Neg", Neg}, {"Round", RoundEven}, {"Sign", Sign}, {"Sin", Sin}, {"Sinh", Sinh},
      {"Sqrt", Sqrt}, {"Tan", Tan}, {"Tanh", Tanh}, {"Add", Add}, {"Sum", Add}, {"Sub", Sub},
      {"Mul", Mul}, {"Div", Div}, {"Max", Max}, {"Min", Min}, {"And", And}, {"Or", Or},
      {"Xor", Xor}, {"BitwiseAnd", And}, {"BitwiseOr", Or}, {"BitwiseXor", Xor}}) {
    // clang-format on
    table[name] = arity(fn) == 1 ? unary([fn = fn](C, E x) { return of(fn, x); })
                                 : variadic([fn = fn](E a, E b) { return apply(fn, {a, b}); });
  }
  for (const char* name :
       {"Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"})
    table[name] = random;
  return table;
}

}  // namespace anygpu::onnx
