#include <map>

#include "base/error.hpp"
#include "frontends/xla/stablehlo/translate.hpp"
#include "ops/build.hpp"
#include "ops/complex.hpp"
#include "ops/movement.hpp"
#include "ops/narrow.hpp"

namespace anygpu::stablehlo {
namespace {

std::optional<Fn> plain_function(std::string_view name, DType dtype) {
  // clang-format off
  static const std::map<std::string_view, Fn> functions{
      {"abs", Fn::Abs}, {"add", Fn::Add}, {"and", Fn::And}, {"atan2", Fn::Atan2}, {"cbrt", Fn::Cbrt},
      {"ceil", Fn::Ceil}, {"cosine", Fn::Cos}, {"count_leading_zeros", Fn::Clz}, {"divide", Fn::Div},
      {"exponential", Fn::Exp}, {"exponential_minus_one", Fn::Expm1}, {"floor", Fn::Floor},
      {"log", Fn::Log}, {"log_plus_one", Fn::Log1p}, {"maximum", Fn::Max}, {"minimum", Fn::Min},
      {"multiply", Fn::Mul}, {"negate", Fn::Neg}, {"not", Fn::Not}, {"or", Fn::Or},
      {"popcnt", Fn::Popcount}, {"power", Fn::Pow}, {"remainder", Fn::Rem},
      {"round_nearest_afz", Fn::RoundAway}, {"round_nearest_even", Fn::RoundEven},
      {"rsqrt", Fn::Rsqrt}, {"shift_left", Fn::ShiftLeft},
      {"shift_right_arithmetic", Fn::ShiftRightSigned}, {"shift_right_logical", Fn::ShiftRight},
      {"sign", Fn::Sign}, {"sine", Fn::Sin}, {"sqrt", Fn::Sqrt}, {"subtract", Fn::Sub},
      {"tan", Fn::Tan}, {"tanh", Fn::Tanh}, {"xor", Fn::Xor},
      {"chlo.erf", Fn::Erf}, {"chlo.erfc", Fn::Erfc}};
  // clang-format on
  const auto found = functions.find(name);
  if (found == functions.end()) return std::nullopt;
  const Fn fn = found->second;
  if (dtype == DType::Pred && (fn == Fn::Add || fn == Fn::Max)) return Fn::Or;
  if (dtype == DType::Pred && (fn == Fn::Mul || fn == Fn::Min)) return Fn::And;
  return fn;
}

Value with(Graph& graph, Fn fn, Value a, int64_t number) {
  return apply(graph, fn,
               {a, splat(graph, Scalar::of_integer(graph.dtype(a), number), graph.shape(a))});
}

Value compare(const Call& call) {
  constexpr int64_t total_order = 2;
  Graph& graph = call.graph;
  const auto key = [&](Value value) {
    if (is_narrow(graph.dtype(value))) value = widened({graph, value}).value();
    if (graph.dtype(value) == DType::Pred) return convert(graph, value, DType::U8);
    return call.integer("compare_type") == total_order && is_float(graph.dtype(value))
               ? total_order_key(graph, value)
               : value;
  };
  const Value a = key(call.operand(0));
  const Value b = key(call.operand(1));
  // EQ, NE, GE, GT, LE, LT.
  constexpr std::array functions{Fn::Eq, Fn::Ne, Fn::Le, Fn::Lt, Fn::Le, Fn::Lt};
  const int64_t direction = call.integer("comparison_direction");
  return apply(graph, entry(functions, direction),
               direction == 2 || direction == 3 ? Values{b, a} : Values{a, b});
}

/// Between widths, the narrow type has one more dimension, least significant part first.
Value reinterpret(Graph& graph, Value value, const Type& to) {
  const Type from = graph.type(value);
  if (bits_of(from.dtype) == bits_of(to.dtype)) return bitcast(graph, value, to.dtype);
  const bool splits = bits_of(from.dtype) > bits_of(to.dtype);
  const Type& narrow = splits ? to : from;
  const DType wide = integer_type(std::max(bytes_of(from.dtype), bytes_of(to.dtype)), false);
  require(narrow.rank() > 0, "the narrow type must have one more dimension");
  const int64_t last = narrow.rank() - 1;
  const Value shifts =
      iota(graph, {wide, narrow.shape}, axes_of(narrow.shape).back() * bits_of(narrow.dtype));
  // A type of less than a byte uses its low bits alone.
  const auto own_bits = [&](Value bits, DType dtype) {
    return bits_of(dtype) < 8 ? with(graph, Fn::And, bits, (int64_t{1} << bits_of(dtype)) - 1)
                              : bits;
  };
  const Value bits = own_bits(
      convert(graph, bitcast(graph, value, integer_type(bytes_of(from.dtype), false)), wide),
      from.dtype);
  const Value parts = splits ? apply(graph, Fn::ShiftRight,
                                     {broadcast(graph, bits, to.shape, sequence(last)), shifts})
                             : sum(graph, apply(graph, Fn::ShiftLeft, {bits, shifts}), {last});
  return bitcast(graph,
                 convert(graph, own_bits(parts, to.dtype), integer_type(bytes_of(to.dtype), false)),
                 to.dtype);
}

}  // namespace

Value total_order_key(Graph& graph, Value value) {
  const DType dtype = graph.dtype(value);
  const Value bits = bitcast(graph, value, integer_type(bytes_of(dtype), true));
  const Value sign = with(graph, Fn::ShiftRightSigned, bits, bits_of(dtype) - 1);
  return apply(graph, Fn::Xor, {bits, with(graph, Fn::ShiftRight, sign, 1)});
}

std::optional<Value> translate_elementwise(const Call& call) {
  if (call.operands.empty()) return std::nullopt;
  Graph& graph = call.graph;
  const Value x = call.operands[0];
  const auto whole = [&](size_t number) {
    const Value value = call.operand(number);
    return graph.shape(value).empty() ? broadcast(graph, value, call.result().shape) : value;
  };
  if (const auto fn = plain_function(call.name, graph.dtype(x)))
    return apply(graph, *fn, call.operands);
  if (call.name == "compare") return compare(call);
  if (call.name == "convert") return convert(graph, x, call.result().dtype);
  if (call.name == "bitcast_convert") return reinterpret(graph, x, call.result());
  if (call.name == "select") return apply(graph, Fn::Select, {whole(0), whole(1), whole(2)});
  if (call.name == "clamp") {
    const auto bound = [&](std::string_view name, Value value, size_t limit) {
      return apply(graph, *plain_function(name, graph.dtype(x)), {value, whole(limit)});
    };
    return bound("minimum", bound("maximum", whole(1), 0), 2);
  }
  const Expr first(graph, x);
  const auto wide = [&] { return first.to(arithmetic_type(first.dtype())); };
  if (call.name == "is_finite") return is_finite(wide()).value();
  if (call.name == "logistic")
    return (1 / (1 + apply(Fn::Exp, {-wide()}))).to(first.dtype()).value();
  if (call.name == "real") return real_part(first).value();
  if (call.name == "imag") return imag_part(first).value();
  if (call.name == "complex") return complex_of(first, first.with(call.operand(1))).value();
  if (call.name == "reduce_precision")
    return reduce_precision(first, call.integer("exponent_bits"), call.integer("mantissa_bits"))
        .value();
  return std::nullopt;
}

}  // namespace anygpu::stablehlo
