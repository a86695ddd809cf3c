#include "frontends/tile/functions.hpp"

#include <cmath>

#include "base/error.hpp"
#include "ir/verifier.hpp"

namespace anygpu::tile {
namespace {

bool is_number(const Quantity& x) { return std::holds_alternative<Scalar>(x); }

DType promoted(DType a, DType b) {
  if (a == b || a == DType::Pred || b == DType::Pred || is_float(a) != is_float(b))
    return std::max(a, b);
  if (is_float(a)) return std::max({a, b, DType::F32});
  const auto bytes = [&](DType one) {
    return std::min<int64_t>(
        bytes_of(one) * (is_unsigned(one) && is_signed(std::min(a, b)) ? 2 : 1), 8);
  };
  return integer_type(std::max(bytes(a), bytes(b)), is_signed(std::min(a, b)));
}

Scalar folded(Fn fn, const Quantities& operands, bool is_real) {
  const auto numbers = mapped(operands, [&](const Quantity& x) {
    return evaluate(Fn::Convert, is_real ? DType::F64 : DType::S64, {&std::get<Scalar>(x), 1});
  });
  require(is_real || fn != Fn::Div || numbers[1].bits != 0, "this divides by 0");
  const Scalar result = evaluate(fn, numbers[0].dtype, numbers);
  return is_comparison(fn) ? Scalar{DType::S64, result.bits} : result;
}

Quantity applied(Graph& graph, Differentiator& maker, Fn fn, const Quantities& operands) {
  const size_t first = fn == Fn::Select ? 1 : 0;
  if (fn == Fn::Select && is_number(operands[0]))
    return operands[std::get<Scalar>(operands[0]).real() != 0 ? 1 : 2];
  DType dtype = common_dtype(sublist(operands, first));
  const bool is_logical = fn == Fn::Not || (fn >= Fn::And && fn <= Fn::Xor) || fn == Fn::Select;
  if (dtype == DType::Pred && !is_logical) dtype = DType::S32;
  if (!accepts(fn, dtype) && !is_float(dtype)) dtype = DType::F32;
  require(accepts(fn, dtype), "this takes whole numbers, not {}", name(dtype));
  if (fn == Fn::ShiftRight && is_signed(dtype)) fn = Fn::ShiftRightSigned;
  if (std::ranges::all_of(operands, is_number)) return folded(fn, operands, is_float(dtype));

  Exprs tensors = mapped(sublist(operands, first),
                         [&](const Quantity& x) { return as_tensor(graph, x, dtype); });
  if (fn == Fn::Select) tensors.insert(tensors.begin(), as_tensor(graph, operands[0], DType::Pred));
  Shape shape;
  for (const Expr& x : tensors) {
    const Shape before = shape;
    shape = concat(Shape(std::max<int64_t>(x.rank() - std::ssize(shape), 0), 1), shape);
    for (int64_t dim = 0; dim < x.rank(); ++dim) {
      Size& size = shape[shape.size() - x.rank() + dim];
      require(size == 1 || x.size(dim) == 1 || size == x.size(dim),
              "the shapes [{}] and [{}] do not broadcast", join(before, ", "),
              join(x.shape(), ", "));
      if (size == 1) size = x.size(dim);
    }
  }
  check_shape(shape);
  const auto spread = [&](const Expr& x) { return maker.broadcast(x, shape).value(); };
  return Expr(graph, apply(graph, fn, mapped(tensors, spread)));
}

}  // namespace

DType common_dtype(const Quantities& operands) {
  DType tensors = DType::Pred;
  DType numbers = DType::Pred;
  for (const Quantity& x : operands) {
    if (!is_number(x)) tensors = promoted(tensors, std::get<Expr>(x).dtype());
    if (is_number(x))
      numbers = std::max(numbers, is_float(std::get<Scalar>(x).dtype) ? DType::F32 : DType::S32);
  }
  return tensors == DType::Pred || (is_float(numbers) && !is_float(tensors)) ? numbers : tensors;
}

Expr as_tensor(Graph& graph, const Quantity& x, DType dtype) {
  if (!is_number(x)) return std::get<Expr>(x).to(dtype);
  return {graph, splat(graph, evaluate(Fn::Convert, dtype, {&std::get<Scalar>(x), 1}), {})};
}

int64_t as_whole(const Quantity& x) {
  require(is_number(x), "this must be made of sizes and numbers, not of tensors");
  const double number = std::get<Scalar>(x).real();
  require(number == std::floor(number) && std::abs(number) <= INT32_MAX,
          "this must be a whole number below 2^31, not {}", number);
  return static_cast<int64_t>(number);
}

Quantity call(Graph& graph, Differentiator& maker, std::string_view name, Quantities in) {
  // clang-format off
  static const std::map<std::string_view, Fn> plain{
      {"+", Fn::Add}, {"-", Fn::Sub}, {"*", Fn::Mul}, {"/", Fn::Div}, {"?", Fn::Select},
      {"==", Fn::Eq}, {"!=", Fn::Ne}, {"<", Fn::Lt}, {"<=", Fn::Le}, {">", Fn::Lt}, {">=", Fn::Le},
      {"&", Fn::And}, {"|", Fn::Or}, {"^", Fn::Xor}, {"~", Fn::Not}, {"<<", Fn::ShiftLeft},
      {">>", Fn::ShiftRight}, {"abs", Fn::Abs}, {"max", Fn::Max}, {"min", Fn::Min},
      {"sqrt", Fn::Sqrt}, {"exp", Fn::Exp}, {"log", Fn::Log}, {"pow", Fn::Pow}, {"sin", Fn::Sin},
      {"cos", Fn::Cos}, {"tan", Fn::Tan}, {"asin", Fn::Asin}, {"acos", Fn::Acos},
      {"sinh", Fn::Sinh}, {"cosh", Fn::Cosh}, {"tanh", Fn::Tanh}, {"floor", Fn::Floor},
      {"ceil", Fn::Ceil}, {"round", Fn::RoundAway}, {"cond", Fn::Select}};
  // clang-format on
  const auto takes = [&](int count) {
    require(std::ssize(in) == count, "{} takes {} arguments, not {}", name, count, in.size());
  };
  const auto of = [&](Fn fn, const Quantities& some) { return applied(graph, maker, fn, some); };
  if (name == "-" && in.size() == 1) return of(Fn::Neg, in);
  if (name == ">" || name == ">=") std::ranges::reverse(in);
  if (plain.contains(name)) {
    takes(arity(plain.at(name)));
    return of(plain.at(name), in);
  }
  if (name.starts_with("assert")) {
    takes(1);
    require(as_whole(in[0]) != 0, "this assertion fails");
    return in[0];
  }
  if (name == "reshape" && !in.empty())
    return maker.reshape(as_tensor(graph, in[0]), as_shape(mapped(sublist(in, 1), as_whole)));
  if (name == "index") {
    takes(2);
    const Expr x = as_tensor(graph, in[0]);
    check_dims({as_whole(in[1])}, x.rank());
    return x.positions(as_whole(in[1])).spread(x.shape());
  }
  const bool converts = name == "as_float" || name == "as_int" || name == "as_uint";
  require(converts || name == "as_bool" || name == "atan" || name == "relu" || name == "sigmoid",
          "there is no function {}", name);
  takes(converts ? 2 : 1);
  const Scalar zero{DType::S64};
  if (name == "as_bool") return as_tensor(graph, in[0], DType::Pred);
  if (name == "atan") return of(Fn::Atan2, {in[0], Scalar{DType::S64, 1}});
  if (name == "relu") return of(Fn::Select, {of(Fn::Le, {in[0], zero}), zero, in[0]});
  if (name == "sigmoid")
    return maker.sigmoid(as_tensor(graph, in[0], common_dtype({in[0], Scalar{DType::F64}})));
  for (DType dtype = DType::S8; dtype <= DType::F64; dtype = DType(static_cast<int>(dtype) + 1)) {
    if (anygpu::name(dtype) == text("{}{}", name[3] == 'i' ? 's' : name[3], as_whole(in[1])))
      return as_tensor(graph, in[0], dtype);
  }
  fail(Fault::InvalidInput, "{} has no type of {} bits", name, as_whole(in[1]));
}

}  // namespace anygpu::tile
