#include <cmath>
#include <map>

#include "ir/form.hpp"
#include "ir/interpreter.hpp"
#include "ops/build.hpp"
#include "ops/control.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {
namespace {

using Replacement = std::optional<Values>;

constexpr int64_t kLargestFolded = 64;
constexpr int kMostRounds = 4;

bool only_moves(const IndexMap& map) { return map.guard.always() && map.dynamic.empty(); }

/// A copy of the map of the view that made the value, if that has no guard and no indices.
std::optional<IndexMap> plain_map(const Graph& graph, Value value) {
  const auto* op = graph.producer(value).as<View>();
  return op != nullptr && only_moves(op->map) ? std::optional(op->map) : std::nullopt;
}

Value source_of(const Graph& graph, Value value) { return graph.producer(value).operands[0]; }

bool equals(const Graph& graph, Value value, double number) {
  const auto scalar = graph.splat_value(value);
  return scalar && scalar->real() == number;
}

Replacement drop_empty(Graph& graph, const Draft& draft) {
  const auto zeros = [&] {
    return mapped(draft.types, [&](const Type& t) { return splat(graph, {t.dtype, 0}, t.shape); });
  };
  if (draft.is<Splat>() || draft.is_control()) return std::nullopt;
  if (draft.types[0].elements() == 0) return zeros();
  if (draft.operands.empty() || graph.elements(draft.operands[0]) != 0) return std::nullopt;
  if (!draft.is<Reduce>()) return draft.is<Convolution, Contraction>() ? zeros() : Replacement();
  return mapped(sublist(draft.operands, draft.types.size()),
                [&](Value start) { return broadcast(graph, start, draft.types[0].shape); });
}

Value constant_or_splat(Graph& graph, Tensor tensor) {
  for (int64_t i = 1; i < tensor.type.elements(); ++i) {
    if (tensor.at(i) != tensor.at(0)) return constant(graph, std::move(tensor));
  }
  return splat(graph, tensor.at(0), tensor.type.shape);
}

Replacement fold(Graph& graph, const Draft& draft) {
  if (!draft.is<Elementwise, View, Reduce, Scan>()) return std::nullopt;
  const auto all_are = [&](auto test) { return std::ranges::all_of(draft.operands, test); };
  const auto* elementwise = draft.as<Elementwise>();
  if (elementwise != nullptr && all_are([&](Value v) { return graph.producer(v).is<Splat>(); })) {
    const auto scalars = mapped(draft.operands, [&](Value v) { return *graph.splat_value(v); });
    const Type& type = draft.types[0];
    return Values{splat(graph, evaluate(elementwise->fn, type.dtype, scalars), type.shape)};
  }
  const auto is_small = [&](Value v) {
    return graph.producer(v).is<Splat, Constant>() && graph.elements(v).is_plain() &&
           graph.elements(v) <= kLargestFolded;
  };
  if (!all_are(is_small) || !is_plain(draft.op) || !is_plain(draft.types[0].shape)) {
    return std::nullopt;
  }
  const auto operands = mapped(draft.operands, [&](Value v) {
    return interpret_node(graph.producer(v).op, {}, {graph.type(v)}, {})[0];
  });
  return mapped(interpret_node(draft.op, operands, draft.types, draft.regions),
                [&](const Tensor& tensor) { return constant_or_splat(graph, tensor); });
}

Value before_conversions(const Graph& graph, Value value) {
  while (graph.producer(value).is(Fn::Convert)) value = source_of(graph, value);
  return value;
}

/// A transposed product is the same product with its labels in another order.
std::optional<Value> transpose_product(Graph& graph, Value source, const IndexMap& map,
                                       const Type& type) {
  const Node node = graph.producer(source);
  if (node.is(Fn::Convert)) {
    const Value inner = node.operands[0];
    const auto moved = transpose_product(graph, inner, map, {graph.dtype(inner), type.shape});
    return moved ? std::optional(graph.add(node.op, {*moved}, type)) : std::nullopt;
  }
  const auto* op = node.as<Contraction>();
  if (op == nullptr || type.rank() != std::ssize(op->result) ||
      type.elements() != graph.elements(source)) {
    return std::nullopt;
  }
  Contraction reordered = *op;
  const Coordinates axes = axes_of(type.shape);
  for (size_t dim = 0; dim < axes.size(); ++dim) {
    const size_t from = position_of(map.coordinates, axes[dim]);
    if (type.shape[dim] == 1 || from == axes.size()) return std::nullopt;
    reordered.result[dim] = op->result[from];
  }
  return graph.add(reordered, node.operands, type);
}

class Simplifier {
 public:
  Simplifier(const Graph& original, bool fold_constants) : fold_constants_(fold_constants) {
    count_product_uses(original);
  }

  Replacement operator()(Graph& graph, const Draft& draft) {
    if (auto empty = drop_empty(graph, draft)) return empty;
    if (auto folded = fold_constants_ ? fold(graph, draft) : std::nullopt) return folded;
    if (const auto* op = draft.as<Iota>();
        op != nullptr && op->value.is_constant() && op->value.is_plain())
      return Values{splat(graph, Scalar::of_integer(draft.types[0].dtype, op->value.constant()),
                          draft.types[0].shape)};
    if (draft.is<Reduce>()) return trivial_reduction(graph, draft);
    std::optional<Value> value;
    if (const auto* op = draft.as<View>()) value = on_view(graph, draft, op->map);
    if (const auto* op = draft.as<Elementwise>()) {
      value = identity(graph, op->fn, draft.operands, draft.types[0]);
      if (!value) value = before_broadcast(graph, draft);
    }
    return value ? Replacement(Values{*value}) : std::nullopt;
  }

 private:
  /// Products with several users must not be computed once for each layout.
  void count_product_uses(const Graph& graph) {
    std::map<Value, int> uses;
    const auto use = [&](Value value) {
      const Value product = before_conversions(graph, value);
      if (graph.producer(product).is<Contraction>() && ++uses[value] == 2)
        add_once(shared_products_, graph.type(product));
    };
    std::ranges::for_each(graph.results, use);
    for (const Node& node : graph.nodes()) {
      std::ranges::for_each(node.operands, use);
      for (const Graph& region : node.regions) count_product_uses(region);
    }
  }

  std::optional<Value> on_view(Graph& graph, const Draft& draft, const IndexMap& map) const {
    const Type& type = draft.types[0];
    const Value source = draft.operands[0];
    const auto scalar = graph.splat_value(source);
    if (scalar && (map.guard.always() || scalar == graph.splat_value(draft.operands[1]))) {
      return splat(graph, *scalar, type.shape);
    }
    if (map.guard.always() && graph.type(source) == type &&
        map.coordinates == axes_of(type.shape)) {
      return source;
    }
    if (const auto inner = plain_map(graph, source)) {
      IndexMap both = map;
      both.coordinates = mapped(inner->coordinates,
                                [&](const Index& at) { return at.substitute(map.coordinates); });
      return view(graph, source_of(graph, source), type.shape, both, draft.operands[1],
                  sublist(draft.operands, 2));
    }
    if (!only_moves(map) ||
        contains(shared_products_, graph.type(before_conversions(graph, source))))
      return std::nullopt;
    return transpose_product(graph, source, map, type);
  }

  static std::optional<Value> identity(Graph& graph, Fn fn, const Values& in, const Type& type) {
    const Value a = in.front();
    const Value b = in.back();
    switch (fn) {
      case Fn::Convert:
        if (const auto narrow = narrow_reciprocal(graph, a, type)) return narrow;
        [[fallthrough]];
      case Fn::Bitcast: return graph.type(a) == type ? std::optional(a) : std::nullopt;
      case Fn::Add:
        if (equals(graph, a, 0)) return b;
        [[fallthrough]];
      case Fn::Sub: return equals(graph, b, 0) ? std::optional(a) : std::nullopt;
      case Fn::Mul:
        if (equals(graph, a, 1)) return b;
        [[fallthrough]];
      case Fn::Div: return equals(graph, b, 1) ? std::optional(a) : std::nullopt;
      case Fn::Pow:
        if (equals(graph, b, 2)) return apply(graph, Fn::Mul, {a, a});
        return equals(graph, b, 1) ? std::optional(a) : std::nullopt;
      case Fn::Select:
        if (equals(graph, a, 1) || in[1] == b) return in[1];
        return equals(graph, a, 0) ? std::optional(b) : std::nullopt;
      case Fn::Lt: return mask_from_relu(graph, a, b);
      default: return std::nullopt;
    }
  }

  /// A float32's reciprocal comes out the same by way of float64, which the device may emulate.
  /// PyTorch's GradScaler takes that way.
  static std::optional<Value> narrow_reciprocal(Graph& graph, Value wide, const Type& type) {
    const Node& quotient = graph.producer(wide);
    if (graph.dtype(wide) != DType::F64 || !quotient.is(Fn::Div) ||
        !equals(graph, quotient.operands[0], 1))
      return std::nullopt;
    const Node& widening = graph.producer(quotient.operands[1]);
    if (type.dtype != DType::F32 || !widening.is(Fn::Convert) ||
        graph.type(widening.operands[0]) != type)
      return std::nullopt;
    const Value x = widening.operands[0];
    return apply(graph, Fn::Div, {splat_like(graph, x, 1), x});
  }

  /// 0 < x is 0 < max(x, 0). The gradient of a ReLU then needs only what the next layer keeps.
  static std::optional<Value> mask_from_relu(Graph& graph, Value zero, Value x) {
    if (!equals(graph, zero, 0)) return std::nullopt;
    const std::vector<Node>& nodes = graph.nodes();
    const size_t first = graph.producer_number(x) + 1;
    for (size_t at = first; at < std::min(nodes.size(), first + 16); ++at) {
      const Node& node = nodes[at];
      if (node.is(Fn::Max) && node.operands[0] == x && equals(graph, node.operands[1], 0)) {
        return apply(graph, Fn::Lt, {zero, node.results[0]});
      }
    }
    return std::nullopt;
  }

  /// f(broadcast(a), broadcast(b)) is broadcast(f(a, b)).
  static std::optional<Value> before_broadcast(Graph& graph, const Draft& draft) {
    const Type& type = draft.types[0];
    std::optional<IndexMap> shared;
    Shape small;
    for (const Value operand : draft.operands) {
      if (graph.splat_value(operand)) continue;
      const auto map = plain_map(graph, operand);
      if (!map) return std::nullopt;
      const Shape shape = graph.shape(source_of(graph, operand));
      if (shared && (map != shared || shape != small)) return std::nullopt;
      shared = map;
      small = shape;
    }
    if (!shared || product(small).hint() >= type.elements().hint()) return std::nullopt;
    const Values sources = mapped(draft.operands, [&](Value operand) {
      const auto scalar = graph.splat_value(operand);
      return scalar ? splat(graph, *scalar, small) : source_of(graph, operand);
    });
    return view(graph, graph.add(draft.op, sources, {type.dtype, small}), type.shape, *shared);
  }

  /// A reduction of one element is its region, applied elementwise.
  static Replacement trivial_reduction(Graph& graph, const Draft& draft) {
    const Shape& shape = draft.types[0].shape;
    if (graph.elements(draft.operands[0]) != product(shape)) return std::nullopt;
    const size_t count = draft.types.size();
    const Values arguments = concat(
        mapped(sublist(draft.operands, count), [&](Value v) { return broadcast(graph, v, shape); }),
        mapped(sublist(draft.operands, 0, count),
               [&](Value v) { return reshape(graph, v, shape); }));
    return apply_region(graph, draft.regions[0], arguments);
  }

  bool fold_constants_;
  std::vector<Type> shared_products_;
};

}  // namespace

Graph simplify(Graph graph, bool fold_constants) {
  bool changed = true;
  for (int round = 0; changed && round < kMostRounds; ++round) {
    changed = false;
    Simplifier simplifier(graph, fold_constants);
    graph = rewrite(std::move(graph), [&](Graph& out, const Draft& draft) {
      Replacement replacement = simplifier(out, draft);
      changed |= replacement.has_value();
      return replacement;
    });
  }
  return graph;
}

}  // namespace anygpu
