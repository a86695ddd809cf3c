#include "ops/sizes.hpp"

#include <map>

#include "ir/interpreter.hpp"
#include "ops/movement.hpp"

namespace anygpu {
namespace {

constexpr int64_t kMostElements = 64;
constexpr size_t kMostValues = 512;

std::optional<Size> computed(Fn fn, DType from, DType to, const Shape& in) {
  if (is_plain(in)) {
    auto scalars = mapped(in, [&](Size size) { return Scalar::of_integer(from, size); });
    if (fn == Fn::Select) scalars[0].dtype = DType::Pred;
    return evaluate(fn, to, scalars).integer();
  }
  const Size a = in.front();
  const Size b = in.back();
  if (fn == Fn::Select) return a != 0 ? in[1] : b;
  // No arithmetic with a stand-in for "no end" may overflow.
  if (fn == Fn::Min || fn == Fn::Max) {
    const auto [far, other] = a.is_plain() ? std::pair(a, b) : std::pair(b, a);
    if (far.is_plain() && (far > INT32_MAX || far < INT32_MIN))
      return (far > 0) == (fn == Fn::Max) ? far : other;
  }
  if (std::ranges::any_of(hints(in), [](int64_t n) { return n > INT32_MAX || n < INT32_MIN; }))
    return std::nullopt;
  switch (fn) {
    case Fn::Convert: return to == DType::Pred ? Size(static_cast<int64_t>(a > 0 || a < 0)) : a;
    case Fn::Neg: return -a;
    case Fn::Abs: return a < 0 ? -a : a;
    case Fn::Add: return a + b;
    case Fn::Sub: return a - b;
    case Fn::Mul: return a * b;
    case Fn::Div: return b > 0 ? std::optional(a / b) : std::nullopt;
    case Fn::Rem: return b > 0 ? std::optional(a % b) : std::nullopt;
    case Fn::Min: return std::min(a, b);
    case Fn::Max: return std::max(a, b);
    case Fn::Lt: return a < b;
    case Fn::Le: return a <= b;
    // Unlike ==, orders leave conditions that make the answer hold.
    case Fn::Eq: return a <= b && b <= a;
    case Fn::Ne: return a < b || b < a;
    default: return std::nullopt;
  }
}

class Evaluator {
 public:
  explicit Evaluator(const Graph& graph) : graph_(graph) {}

  const std::optional<Shape>& elements(Value value) {
    const auto [entry, is_new] = known_.try_emplace(value);
    const Type type = graph_.type(value);
    if (is_new && known_.size() <= kMostValues && is_plain(type.shape) &&
        type.elements() <= kMostElements &&
        (type.dtype == DType::S32 || type.dtype == DType::S64 || type.dtype == DType::Pred))
      entry->second = compute(graph_.producer(value), type);
    return entry->second;
  }

 private:
  std::optional<Shape> compute(const Node& node, const Type& type) {
    if (!node.is<Splat, Constant, Iota, Elementwise, View>()) return std::nullopt;
    std::vector<Shape> operands;
    for (const Value operand : node.operands) {
      const std::optional<Shape>& found = elements(operand);
      if (!found) return std::nullopt;
      operands.push_back(*found);
    }
    Shape result;
    for (int64_t i = 0; i < type.elements(); ++i) {
      const std::optional<Size> one = element(node, type, operands, i);
      if (!one) return std::nullopt;
      result.push_back(*one);
    }
    return result;
  }

  std::optional<Size> element(const Node& node, const Type& type,
                              const std::vector<Shape>& operands, int64_t i) const {
    if (const auto* op = node.as<Splat>()) return op->value.integer();
    if (const auto* op = node.as<Constant>()) return op->tensor->at(i).integer();
    if (const auto* op = node.as<Elementwise>()) {
      return computed(op->fn, graph_.dtype(node.operands.back()), type.dtype,
                      mapped(operands, [&](const Shape& all) { return all[i]; }));
    }
    Coordinates at = unflatten(i, type.shape);
    if (const auto* op = node.as<Iota>()) return op->value.substitute(at).constant();
    const IndexMap& map = std::get<View>(node.op).map;
    for (size_t n = 0; n < map.dynamic.size(); ++n)
      at.emplace_back(std::clamp(operands[2 + n][i], map.dynamic[n].low, map.dynamic[n].high));
    for (const Index& bound : map.guard.bounds()) {
      if (bound.substitute(at).constant() < 0) return operands[1][i];
    }
    return operands[0].at(
        flatten(map.coordinates, graph_.shape(node.operands[0])).substitute(at).constant());
  }

  const Graph& graph_;
  std::map<Value, std::optional<Shape>> known_;
};

}  // namespace

Expr tensor_of(Graph& graph, const Shape& elements, const Type& type) {
  if (is_plain(elements)) {
    Tensor tensor = Tensor::zeros(type);
    for (int64_t i = 0; i < std::ssize(elements); ++i)
      tensor.set(i, Scalar::of_integer(type.dtype, elements[i]));
    return {graph, constant(graph, std::move(tensor))};
  }
  const auto one = [&](Size size) { return Expr(graph, iota(graph, {type.dtype, {1}}, size)); };
  return joined(mapped(elements, one), 0).reshaped(type.shape);
}

std::optional<Shape> elements_of(const Expr& tensor) {
  return Evaluator(tensor.graph()).elements(tensor.value());
}

}  // namespace anygpu
