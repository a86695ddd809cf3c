#include "ir/contraction.hpp"
#include "ops/build.hpp"
#include "ops/expression.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "passes/split_sums.hpp"
#include "schedule/tiles.hpp"

namespace anygpu {
namespace {

/// Up to this, float32 holds every whole number.
constexpr double kLargestExact = 0x1p24;
constexpr int64_t kShortestPart = 128;
constexpr int kMostNodesBack = 12;

struct Bounds {
  double low;
  double high;

  double magnitude() const { return std::max({-low, high, 1.0}); }
  Bounds with(Bounds other) const { return {std::min(low, other.low), std::max(high, other.high)}; }
};

/// Nothing if the integers may be large.
std::optional<Bounds> bounds_of(const Graph& graph, Value value, int nodes_back = 0) {
  const Node& node = graph.producer(value);
  const DType dtype = graph.dtype(value);
  if (const auto* op = node.as<Splat>()) return Bounds{op->value.real(), op->value.real()};
  if (const auto* op = node.as<Constant>()) {
    Bounds all{0, 0};
    for (int64_t i = 0; i < op->tensor->type.elements(); ++i)
      all = all.with({op->tensor->at(i).real(), op->tensor->at(i).real()});
    return all;
  }
  if (dtype == DType::S8) return Bounds{-128, 127};
  if (dtype == DType::U8 || dtype == DType::Pred) return Bounds{0, 255};
  if (dtype != DType::S32 || nodes_back == kMostNodesBack) return std::nullopt;
  const auto of = [&](size_t i) { return bounds_of(graph, node.operands[i], nodes_back + 1); };
  if (node.is<Materialize>() || node.is(Fn::Convert)) return of(0);
  if (!node.is<View>() && !node.is(Fn::Sub)) return std::nullopt;
  const std::optional<Bounds> a = of(0);
  const std::optional<Bounds> b = a ? of(1) : std::nullopt;
  if (!b) return std::nullopt;
  return node.is<View>() ? a->with(*b) : Bounds{a->low - b->high, a->high - b->low};
}

/// Before the views, which may stand for far more elements.
Value as_floats(Graph& graph, Value value) {
  const Node node = graph.producer(value);
  if (!node.is<View, Materialize>()) return convert(graph, value, DType::F32);
  Values operands = node.operands;
  for (Value& operand : std::span(operands).first(node.is<View>() ? 2 : 1))
    operand = as_floats(graph, operand);
  return graph.add(node.op, operands, Type{DType::F32, graph.shape(value)});
}

std::optional<Value> product_of_floats(Graph& graph, const Draft& draft, const Contraction& op) {
  const Size terms = matrix_form(graph, op, draft.operands).k.size();
  const std::optional<Bounds> a = bounds_of(graph, draft.operands[0]);
  const std::optional<Bounds> b = bounds_of(graph, draft.operands[1]);
  if (!a || !b) return std::nullopt;
  const int64_t length =
      static_cast<int64_t>(kLargestExact / a->magnitude() / b->magnitude()) / 32 * 32;
  if (length < kShortestPart) return std::nullopt;
  const Values operands = mapped(draft.operands, [&](Value one) { return as_floats(graph, one); });
  if (terms <= length)
    return convert(graph, contract(graph, operands[0], operands[1], op, DType::F32), DType::S32);
  const int64_t even = round_up(ceil_div(terms.hint(), ceil_div(terms.hint(), length)), 32);
  // Symbolic parts grow with the terms, so this becomes a condition of the plan.
  if (terms > length * ceil_div(terms.hint(), even)) return std::nullopt;
  const Value parts = contract_in_parts(graph, op, operands, draft.types[0].shape, even);
  return sum(graph, convert(graph, parts, DType::S32), {0});
}

/// An operand as signed bytes, less zero points.
struct Centred {
  Value bytes;
  std::optional<Value> points;  ///< int32, and far fewer than the bytes.
  Coordinates point_at;         ///< In the bytes' axes.
  Bounds bounds{0, 0};          ///< Of the points.
};

std::optional<Centred> less_points(Graph& graph, Centred x, Value points) {
  const std::optional<Bounds> bounds = bounds_of(graph, points);
  if (!bounds || (x.points && graph.elements(*x.points) != 1)) return std::nullopt;
  if (bounds->low == 0 && bounds->high == 0) return x;
  x.point_at = axes_of(graph.shape(points));
  while (const auto* op = graph.producer(points).as<View>()) {
    if (!op->map.dynamic.empty() || !op->map.guard.always()) return std::nullopt;
    x.point_at =
        mapped(op->map.coordinates, [&](const Index& at) { return at.substitute(x.point_at); });
    points = graph.producer(points).operands[0];
  }
  if (const auto same = graph.splat_value(points)) {
    points = splat(graph, *same, {});
    x.point_at = {};
  }
  if (x.points) {
    const Value earlier = broadcast(graph, reshape(graph, *x.points, {}), graph.shape(points));
    points = apply(graph, Fn::Add, {points, earlier});
  }
  return Centred{
      x.bytes, points, x.point_at, {x.bounds.low + bounds->low, x.bounds.high + bounds->high}};
}

std::optional<Centred> seen_through(Graph& graph, Centred x, const Node& node) {
  const IndexMap& map = std::get<View>(node.op).map;
  std::optional<Value> fill;
  if (!map.guard.always()) {
    const std::optional<Scalar> given = graph.splat_value(node.operands[1]);
    if (!given || given->bits != 0) return std::nullopt;
    // What stands for zero there is the zero point.
    if (x.points && (graph.elements(*x.points) != 1 || x.bounds.low < -128 || x.bounds.high > 127))
      return std::nullopt;
    if (x.points) fill = convert(graph, reshape(graph, *x.points, {}), DType::S8);
  }
  x.bytes = view(graph, x.bytes, graph.shape(node.results[0]), map, fill);
  for (Index& at : x.point_at) at = at.substitute(map.coordinates);
  return x;
}

std::optional<Centred> centred(Graph& graph, Value value, int nodes_back = 0) {
  if (graph.dtype(value) == DType::S8) return Centred{value};
  if (graph.dtype(value) == DType::U8) {
    const Value moved = apply(graph, Fn::Xor, {value, splat_like(graph, value, 128)});
    return Centred{bitcast(graph, moved, DType::S8),
                   splat(graph, Scalar::of(DType::S32, -128), {}),
                   {},
                   {-128, -128}};
  }
  const Node node = graph.producer(value);
  const bool is_view = node.is<View>() && node.operands.size() == 2;
  if (graph.dtype(value) != DType::S32 || nodes_back == kMostNodesBack ||
      !(is_view || node.is<Materialize>() || node.is(Fn::Convert) || node.is(Fn::Sub)))
    return std::nullopt;
  std::optional<Centred> x = centred(graph, node.operands[0], nodes_back + 1);
  if (!x) return std::nullopt;
  if (is_view) return seen_through(graph, *x, node);
  if (node.is(Fn::Sub)) return less_points(graph, *x, node.operands[1]);
  if (node.is<Materialize>()) x->bytes = graph.add(node.op, {x->bytes}, graph.type(x->bytes));
  return x;
}

/// One operand of a product, and what the result needs of it.
struct Factor {
  Centred x;
  Ints labels;

  /// Its axes, as the result sees them.
  Coordinates axes_in(const Contraction& op, const Shape& shape) const {
    return mapped(labels, [&](int64_t label) {
      return contains(op.result, label) ? axes_of(shape)[position_of(op.result, label)] : Index();
    });
  }
  bool has_one_point_for(const Ints& summed) const {
    return std::ranges::none_of(positions_in(labels, summed), [&](int64_t dim) {
      return std::ranges::any_of(
          x.point_at, [&](const Index& at) { return at.mentions(static_cast<int>(dim)); });
    });
  }
};

/// Each zero point costs a pass over the other operand, which a small product does not earn back.
bool dots_are_faster(ProductSize size, const std::vector<int64_t>& summed_elements,
                     const DeviceProfile& device) {
  const auto seconds_in = [&](Operands operands) {
    size.operands = operands;
    return estimate_seconds(size, choose_tile(size, Splitting::Allowed, device), device);
  };
  double passes = 0;
  for (const int64_t elements : summed_elements)
    passes += device.seconds_per_launch + static_cast<double>(elements) / device.bytes_per_second;
  return passes == 0 || seconds_in(Operands::Int8) + passes < seconds_in(Operands::Float32);
}

/// The sum of (a - p)(b - q) is that of ab, less q times that of a, less p times that of b - q.
std::optional<Value> product_of_bytes(Graph& graph, const Draft& draft, const Contraction& op,
                                      const DeviceProfile& device) {
  const MatrixForm form = matrix_form(graph, op, draft.operands);
  const std::optional<Centred> left = centred(graph, draft.operands[0]);
  const std::optional<Centred> right = centred(graph, draft.operands[1]);
  if (!left || !right) return std::nullopt;
  const Factor a{*left, op.lhs};
  const Factor b{*right, op.rhs};
  Ints summed_elements;
  if (a.x.points) summed_elements.push_back(graph.elements(b.x.bytes).hint());
  if (b.x.points) summed_elements.push_back(graph.elements(a.x.bytes).hint());
  if (!a.has_one_point_for(form.k.labels) || !b.has_one_point_for(form.k.labels) ||
      !dots_are_faster(size_of(graph, form), summed_elements, device))
    return std::nullopt;

  const Type& type = draft.types[0];
  const auto points_of = [&](const Factor& one) {
    const Coordinates axes = one.axes_in(op, type.shape);
    return Expr(
        graph,
        view(graph, *one.x.points, type.shape,
             {mapped(one.x.point_at, [&](const Index& at) { return at.substitute(axes); })}));
  };
  const auto sums_of = [&](const Factor& one) {
    Ints dims = positions_in(one.labels, form.k.labels);
    std::ranges::sort(dims);
    const Ints kept = pick(one.labels, other_dims(std::ssize(one.labels), dims));
    const Value sums = sum(graph, convert(graph, one.x.bytes, DType::S32), dims);
    return Expr(graph, broadcast(graph, sums, type.shape, positions_in(op.result, kept)));
  };
  Expr total(graph, contract(graph, a.x.bytes, b.x.bytes, op, DType::S32));
  if (b.x.points) total = total - points_of(b) * sums_of(a);
  if (a.x.points) {
    const Expr terms(graph, iota(graph, type, form.k.size()));
    total = total - points_of(a) * (b.x.points ? sums_of(b) - terms * points_of(b) : sums_of(b));
  }
  return total.value();
}

}  // namespace

Graph tile_integer_products(Graph graph, const DeviceProfile& device) {
  return rewrite(std::move(graph), [&](Graph& out, const Draft& draft) -> std::optional<Values> {
    if (!draft.is<Contraction>() || draft.types[0].dtype != DType::S32) return std::nullopt;
    const auto& given = std::get<Contraction>(draft.op);
    // No integer is infinite, so every term may count.
    const Contraction op{given.lhs, given.rhs, given.result};
    if (matrix_form(out, op, draft.operands).is_thin()) return std::nullopt;
    std::optional<Value> product;
    if (has_tiles_for_bytes(device)) product = product_of_bytes(out, draft, op, device);
    if (!product) product = product_of_floats(out, draft, op);
    return product ? std::optional(Values{*product}) : std::nullopt;
  });
}

}  // namespace anygpu
