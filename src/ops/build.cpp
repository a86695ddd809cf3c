#include "ops/build.hpp"

#include "base/error.hpp"
#include "ir/interpreter.hpp"
#include "ir/verifier.hpp"
#include "ops/complex.hpp"
#include "ops/narrow.hpp"

namespace anygpu {
namespace {

template <class Product>
Value sum_of_products(Graph& graph, Value lhs, Value rhs, const Product& op, DType dtype) {
  if (is_complex(dtype)) {
    const auto real = [&](const Expr& a, const Expr& b) {
      return a.with(sum_of_products(graph, a.value(), b.value(), op, DType::F32));
    };
    return multiply_in_parts({graph, lhs}, {graph, rhs}, real).value();
  }
  const DType inner = dtype == DType::Pred ? DType::S32 : arithmetic_type(dtype);
  const Shape shape = result_shape(op, graph.shape(lhs), graph.shape(rhs));
  const Values operands{convert(graph, lhs, inner), convert(graph, rhs, inner)};
  return convert(graph, graph.add(op, operands, {inner, shape}), dtype);
}

Expr apply_to_narrow(Fn fn, const Exprs& operands) {
  const DType dtype = operands[0].dtype();
  if (fn == Fn::Clz || (dtype <= DType::S4 && (fn == Fn::Popcount || fn == Fn::ShiftRight)) ||
      (dtype > DType::S4 && fn == Fn::ShiftRightSigned)) {
    fail(Fault::Unsupported, "{} of {} is not supported", name(fn), name(dtype));
  }
  const Expr wide =
      anygpu::apply(fn, mapped(operands, [](const Expr& x) { return Operand(widened(x)); }));
  return is_comparison(fn) ? wide : narrowed(wide, dtype);
}

/// By squaring. A negative power is 1 over the positive one, rounded towards zero.
Expr whole_power(const Expr& base, const Expr& exponent) {
  Expr result = base.filled(1);
  Expr square = base;
  for (int bit = 0; bit < bits_of(base.dtype()); ++bit, square = square * square) {
    result = where(equal(exponent >> bit & 1, 1), result * square, result);
  }
  if (is_unsigned(base.dtype())) return result;
  return where((exponent >= 0) | equal(magnitude(base), 1), result, 0);
}

Expr convert_encoded(const Expr& x, DType dtype) {
  if (is_narrow(x.dtype())) return widened(x).to(dtype);
  if (is_complex(x.dtype())) {
    return dtype == DType::Pred ? !equal(x, 0) : real_part(x).to(dtype);
  }
  if (is_narrow(dtype)) return narrowed(x, dtype);
  const Expr real = x.to(DType::F32);
  return complex_of(real, real.filled(0));
}

}  // namespace

Value splat(Graph& graph, Scalar value, const Shape& shape) {
  return graph.add(Splat{value}, {}, {value.dtype, shape});
}

Value splat_like(Graph& graph, Value like, double value) {
  return splat(graph, Scalar::of(graph.dtype(like), value), graph.shape(like));
}

Value constant(Graph& graph, Tensor tensor) {
  const Type type = tensor.type;
  if (type.elements() <= 1) {
    return splat(graph, type.elements() == 1 ? tensor.at(0) : Scalar{type.dtype, 0}, type.shape);
  }
  return graph.add(Constant{std::make_shared<Tensor>(std::move(tensor))}, {}, type);
}

Value iota(Graph& graph, const Type& type, const Index& value) {
  if (value.is_constant() && value.is_plain() && is_integer(type.dtype))
    return splat(graph, Scalar::of_integer(type.dtype, value.constant()), type.shape);
  const DType whole = value.range().high > INT32_MAX ? DType::S64 : DType::S32;
  return convert(graph, graph.add(Iota{value}, {}, {whole, type.shape}), type.dtype);
}

Value apply(Graph& graph, Fn fn, const Values& operands) {
  require(!operands.empty(), "{} needs operands", name(fn));
  Type type = graph.type(operands.back());
  const DType dtype = graph.dtype(operands[0]);
  if (is_complex(dtype)) return apply_to_complex(fn, exprs_of(graph, operands)).value();
  if (is_narrow(dtype) &&
      std::ranges::all_of(operands, [&](Value v) { return graph.type(v) == type; })) {
    return apply_to_narrow(fn, exprs_of(graph, operands)).value();
  }
  if (fn == Fn::Pow && is_integer(dtype)) {
    return whole_power({graph, operands[0]}, {graph, operands.back()}).value();
  }
  if (is_comparison(fn)) type.dtype = DType::Pred;
  return graph.add(Elementwise{fn}, operands, type);
}

Value convert(Graph& graph, Value operand, DType dtype) {
  if (graph.dtype(operand) == dtype) return operand;
  if (is_encoded(graph.dtype(operand)) || is_encoded(dtype)) {
    return convert_encoded({graph, operand}, dtype).value();
  }
  return graph.add(Elementwise{Fn::Convert}, {operand}, {dtype, graph.shape(operand)});
}

Value bitcast(Graph& graph, Value operand, DType dtype) {
  if (graph.dtype(operand) == dtype) return operand;
  return graph.add(Elementwise{Fn::Bitcast}, {operand}, {dtype, graph.shape(operand)});
}

Graph binary_region(Fn fn, DType dtype) {
  Graph region;
  const Values operands{region.add_parameter({dtype, {}}), region.add_parameter({dtype, {}})};
  region.results = {apply(region, fn, operands)};
  return region;
}

namespace {

/// A scalar that is made from splats alone, in a few steps.
std::optional<Tensor> known_scalar(const Graph& graph, Value value, int steps) {
  const Node& node = graph.producer(value);
  if (steps == 0 || !graph.shape(value).empty() || !node.is<Splat, Elementwise, View>())
    return std::nullopt;
  std::vector<Tensor> operands;
  for (const Value operand : node.operands) {
    std::optional<Tensor> known = known_scalar(graph, operand, steps - 1);
    if (!known) return std::nullopt;
    operands.push_back(std::move(*known));
  }
  return interpret_node(node.op, operands, {graph.type(value)}, {})[0];
}

}  // namespace

bool may_repeat(const Graph& graph, const Values& starts, const Graph& region) {
  if (region.types(region.parameters()) != graph.types(concat(starts, starts))) return false;
  if (std::ranges::any_of(region.nodes(), &Node::is_control)) return false;
  for (const Fn fn : {Fn::Max, Fn::Min}) {
    if (region.nodes().size() == 3 && region.nodes().back().is(fn)) return true;
  }
  std::vector<Tensor> values;
  for (const Value start : starts) {
    std::optional<Tensor> known = known_scalar(graph, start, 12);
    if (!known) return false;
    values.push_back(std::move(*known));
  }
  return interpret(region, concat(values, values)) == values;
}

Values reduce(Graph& graph, const Values& operands, const Values& starts, Reduce how,
              Graph region) {
  for (const Fn fn : {Fn::Add, Fn::Mul}) {
    if (operands.size() != 1 || starts.size() != 1 || !only_applies(region, fn)) continue;
    const DType dtype = region.dtype(region.results[0]);
    if (!is_half(dtype) || graph.dtype(operands[0]) != dtype || graph.dtype(starts[0]) != dtype)
      break;
    const auto known = graph.splat_value(starts[0]);
    const Value start =
        known ? splat(graph, Scalar::of(DType::F32, known->real()), graph.shape(starts[0]))
              : convert(graph, starts[0], DType::F32);
    const Values wide = reduce(graph, {convert(graph, operands[0], DType::F32)}, {start},
                               std::move(how), binary_region(fn, DType::F32));
    return {convert(graph, wide[0], dtype)};
  }
  std::ranges::sort(how.dims);
  how.ordered = how.ordered || !may_repeat(graph, starts, region);
  const auto types = mapped(graph.types(operands), [&](const Type& type) {
    return Type{type.dtype, pick(type.shape, other_dims(type.rank(), how.dims))};
  });
  return graph.add(std::move(how), concat(operands, starts), types, {std::move(region)});
}

Value sum(Graph& graph, Value operand, const Ints& dims) {
  const DType dtype = graph.dtype(operand);
  const Value zero = splat(graph, {dtype, 0}, {});
  return reduce(graph, {operand}, {zero}, {dims}, binary_region(Fn::Add, dtype)).front();
}

Value contract(Graph& graph, Value lhs, Value rhs, const Contraction& labels, DType dtype) {
  return sum_of_products(graph, lhs, rhs, labels, dtype);
}

Value convolve(Graph& graph, Value input, Value filter, const Convolution& how, DType dtype) {
  return sum_of_products(graph, input, filter, how, dtype);
}

Values inline_call(Graph& graph, const Graph& callee, const Values& arguments) {
  require(graph.types(arguments) == callee.types(callee.parameters()),
          "a call's arguments do not fit its parameters");
  Values values;
  for (const Node& node : callee.nodes()) {
    const auto* parameter = node.as<Parameter>();
    const Values results = parameter != nullptr
                               ? Values{arguments[parameter->number]}
                               : graph.add(node.op, pick(values, node.operands),
                                           callee.types(node.results), node.regions);
    values.insert(values.end(), results.begin(), results.end());
  }
  return pick(values, callee.results);
}

}  // namespace anygpu
