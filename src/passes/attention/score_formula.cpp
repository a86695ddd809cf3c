#include "passes/attention/score_formula.hpp"

#include "ir/contraction.hpp"
#include "ir/subgraph.hpp"
#include "ops/build.hpp"
#include "ops/movement.hpp"

namespace anygpu {
namespace {

/// A mask of so many ops is computed where it is needed. Random bits take more.
constexpr int kMostOpsOfMask = 16;
constexpr int kDeepestFormula = 100;

bool mention(const Coordinates& at, int variable) {
  return std::ranges::any_of(at, [&](const Index& index) { return index.mentions(variable); });
}

Coordinates substituted(const Coordinates& at, const Coordinates& variables) {
  return mapped(at, [&](const Index& index) { return index.substitute(variables); });
}

const IndexMap* plain_map(const Node& node) {
  const auto* op = node.as<View>();
  return op != nullptr && op->map.guard.always() && op->map.dynamic.empty() ? &op->map : nullptr;
}

Value add_or_fold(Graph& graph, const Node& node, const Values& operands, const Type& type) {
  const auto known = mapped(operands, [&](Value value) { return graph.splat_value(value); });
  if (!node.is<Elementwise>() || contains(known, std::nullopt))
    return graph.add(node.op, operands, type);
  const auto scalars = mapped(known, [](const auto& scalar) { return *scalar; });
  return splat(graph, evaluate(node.as<Elementwise>()->fn, type.dtype, scalars), type.shape);
}

class FormulaWriter {
 public:
  FormulaWriter(const Graph& graph, const Values& family)
      : graph_(graph),
        family_(family),
        form_(matrix_form(graph, std::get<Contraction>(graph.producer(family[0]).op),
                          graph.producer(family[0]).operands)),
        axes_{form_.b, form_.m, form_.n} {
    formula_.points = mapped(axes_, std::mem_fn(&Axis::size));
    formula_.batch_shape = form_.b.shape;
    const Coordinates own = axes_of(formula_.points);
    point_ = flatten(coordinates_along(form_.result_labels,
                                       {{form_.b, own[0]}, {form_.m, own[1]}, {form_.n, own[2]}}),
                     graph.shape(family[0]));
    find_addresses();
  }

  std::optional<ScoreFormula> write(const Values& users) && {
    for (const Value user : users) {
      if (!add_sink(graph_.producer(user))) return std::nullopt;
    }
    return is_sound_ ? std::optional(std::move(formula_)) : std::nullopt;
  }

 private:
  bool is_score(Value value) const { return std::ranges::binary_search(family_, value); }

  void find_addresses() {
    const Shape shape = graph_.shape(family_[0]);
    addresses_[family_[0]] = flatten(axes_of(shape), shape);
    for (const Value value : family_) {
      const Node& node = graph_.producer(value);
      const IndexMap* map = plain_map(node);
      for (const Value operand : node.operands) {
        const auto found = addresses_.find(operand);
        if (found == addresses_.end()) continue;
        addresses_.emplace(
            value, map != nullptr ? found->second.substitute(map->coordinates) : found->second);
      }
    }
  }

  /// The coordinates of the formula's point, if the value's dimensions are digits of its address.
  std::optional<Coordinates> point_in(Value value) const {
    const auto address = addresses_.find(value);
    if (address == addresses_.end()) return std::nullopt;
    const Shape shape = graph_.shape(value);
    Coordinates at(shape.size());
    for (Size stride = 1; stride != product(shape);) {
      const Ints next = filtered(sequence(std::ssize(shape)), [&](int64_t dim) {
        return shape[dim] != 1 && address->second.stride(static_cast<int>(dim)) == stride;
      });
      if (next.size() != 1) return std::nullopt;
      at[next[0]] = point_ / stride % shape[next[0]];
      stride *= shape[next[0]];
    }
    return at;
  }

  /// Of a score's element: its batch, and its place on the side.
  Coordinates row_of(Value score, const Coordinates& at, int side) const {
    const Coordinates first =
        unflatten(addresses_.at(score).substitute(at), graph_.shape(family_[0]));
    return mapped(Ints{ScoreFormula::kBatch, side}, [&](int64_t axis) {
      return flatten(pick(first, positions_in(form_.result_labels, axes_[axis].labels)),
                     axes_[axis].shape);
    });
  }

  /// The side that the dimensions make up; 0 if there is none.
  static int side_of(const Coordinates& at, const Ints& dims) {
    const Coordinates inside = pick(at, dims);
    for (const int side : {1, 2}) {
      if (!mention(inside, ScoreFormula::kBatch) && !mention(inside, ScoreFormula::other(side)) &&
          !mention(pick(at, other_dims(std::ssize(at), dims)), side))
        return side;
    }
    return 0;
  }

  bool add_sink(const Node& node) {
    if (!node.is<Reduce, Contraction>() || node.results.size() != 1) return false;
    const size_t which = is_score(node.operands[0]) ? 0 : 1;
    const Value score = node.operands[which];
    const auto at = point_in(score);
    if (!at || is_score(node.operands[1 - which])) return false;
    ScoreFormula::Sink sink{.value = node.results[0], .term = trace(score, *at, 0)};
    const Coordinates own = axes_of(graph_.shape(sink.value));
    Ints labels = sequence(std::ssize(*at));
    Ints kept;
    Index inner;
    if (const auto* op = node.as<Contraction>()) {
      labels = which == 0 ? op->lhs : op->rhs;
      kept = op->result;
      const Ints theirs = which == 0 ? op->rhs : op->lhs;
      const Ints free = filtered(kept, [&](int64_t label) { return !contains(labels, label); });
      const Shape widths = pick(graph_.shape(sink.value), positions_in(kept, free));
      sink.width = product(widths);
      if (!sink.width.is_plain()) return false;
      const Coordinates known =
          concat(*at, unflatten(Index::axis(ScoreFormula::kInner, sink.width), widths));
      sink.vectors = {node.operands[1 - which],
                      pick(known, positions_in(concat(labels, free), theirs))};
      inner = flatten(pick(own, positions_in(kept, free)), widths);
      note(*op, sink.value);
    } else if (!is_plain_reduction(node, sink.is_maximum)) {
      return false;
    } else {
      kept = other_dims(std::ssize(labels), node.as<Reduce>()->dims);
    }
    sink.over = side_of(*at, positions_in(labels, filtered(labels, [&](int64_t label) {
                                            return !contains(kept, label);
                                          })));
    const int side = ScoreFormula::other(sink.over);
    if (sink.over == 0 || (sink.vectors && mention(sink.vectors->at, side))) return false;
    sink.placement =
        concat(row_of(score, pick(concat(own, {0}), positions_in(kept, labels)), side), {inner});
    formula_.sinks.push_back(std::move(sink));
    return true;
  }

  bool is_plain_reduction(const Node& node, bool& is_maximum) const {
    const auto start = graph_.splat_value(node.operands[1]);
    if (!start || node.as<Reduce>()->ordered || arithmetic_type(start->dtype) != DType::F32)
      return false;
    is_maximum = only_applies(node.regions[0], Fn::Max);
    return is_maximum ? start->real() == -std::numeric_limits<double>::infinity()
                      : start->real() == 0 && only_applies(node.regions[0], Fn::Add);
  }

  void note(const Contraction& op, Value value) {
    if (op.precision != Precision::TensorFloat32) formula_.precision = Precision::Full;
    is_sound_ &= graph_.dtype(value) == DType::F32;
  }

  Value trace(Value value, const Coordinates& at, int depth) {
    const std::pair key{value, flatten(at, graph_.shape(value))};
    if (const auto found = traced_.find(key); found != traced_.end()) return found->second;
    is_sound_ &= depth < kDeepestFormula;
    return traced_[key] = is_sound_ ? make(value, at, depth + 1) : add_given(value, at);
  }

  Value make(Value value, const Coordinates& at, int depth) {
    const Node& node = graph_.producer(value);
    Graph& scalars = formula_.scalars;
    if (const auto scalar = graph_.splat_value(value)) return splat(scalars, *scalar, {});
    if (const IndexMap* map = plain_map(node))
      return trace(node.operands[0], substituted(map->coordinates, at), depth);
    if (is_score(value) && node.is<Contraction>()) return add_product(node, at);
    int budget = kMostOpsOfMask;
    if (!node.is<Elementwise>() || !(is_score(value) || (is_large(value) && fits(node, budget)))) {
      is_sound_ &= !is_score(value);
      return add_given(value, at);
    }
    // Kernels make scores again, and not always with the same last bit.
    is_sound_ &= !is_score(value) || !(node.is(Fn::Eq) || node.is(Fn::Ne));
    const Values operands = mapped(node.operands, [&](Value v) { return trace(v, at, depth); });
    if (node.is(Fn::Div) && is_own_sum(operands[1])) {
      const Value one = splat_like(scalars, operands[1], 1);
      return apply(scalars, Fn::Mul, {operands[0], apply(scalars, Fn::Div, {one, operands[1]})});
    }
    return scalars.add(node.op, operands, {graph_.dtype(value), {}});
  }

  /// A softmax's sum is at least 1, so its reciprocal is safe, and serves a whole row.
  bool is_own_sum(Value scalar) const {
    const auto found = formula_.given.find(scalar);
    return found != formula_.given.end() &&
           std::ranges::any_of(formula_.sinks, [&](const auto& sink) {
             return sink.value == found->second.value &&
                    formula_.scalars.producer(sink.term).is(Fn::Exp);
           });
  }

  bool is_large(Value value) const {
    return graph_.elements(value).hint() >= (formula_.points[1] * formula_.points[2]).hint();
  }

  /// Whether the node takes few ops from what is stored. A comparison is small enough to store.
  bool fits(const Node& node, int& budget) const {
    budget -= 1;
    return budget >= 0 && std::ranges::all_of(node.operands, [&](Value value) {
             while (plain_map(graph_.producer(value)) != nullptr)
               value = graph_.producer(value).operands[0];
             const auto* op = graph_.producer(value).as<Elementwise>();
             return op == nullptr || is_comparison(op->fn) || !is_large(value) ||
                    fits(graph_.producer(value), budget);
           });
  }

  Value add_given(Value value, const Coordinates& at) {
    const Value scalar = formula_.scalars.add_parameter({graph_.dtype(value), {}});
    formula_.given[scalar] = {value, at};
    return scalar;
  }

  Value add_product(const Node& node, const Coordinates& at) {
    const auto& op = std::get<Contraction>(node.op);
    const Axis summed = matrix_form(graph_, op, node.operands).k;
    const Ints labels = concat(op.result, summed.labels);
    const Coordinates known =
        concat(at, unflatten(Index::axis(ScoreFormula::kInner, summed.size()), summed.shape));
    std::array factors{Access{node.operands[0], pick(known, positions_in(labels, op.lhs))},
                       Access{node.operands[1], pick(known, positions_in(labels, op.rhs))}};
    if (mention(factors[0].at, 2)) std::swap(factors[0], factors[1]);
    is_sound_ &= !mention(factors[0].at, 2) && !mention(factors[1].at, 1);
    is_sound_ &= summed.size().is_plain();
    note(op, node.results[0]);
    const Value scalar = formula_.scalars.add_parameter({graph_.dtype(node.results[0]), {}});
    formula_.products[scalar] = {factors, summed.size()};
    return scalar;
  }

  const Graph& graph_;
  const Values& family_;
  MatrixForm form_;
  std::vector<Axis> axes_;
  ScoreFormula formula_;
  Index point_;  ///< The address in the first product.
  /// For each score that follows from the first product, the address there of each of its elements.
  std::map<Value, Index> addresses_;
  std::map<std::pair<Value, Index>, Value> traced_;
  bool is_sound_ = true;
};

}  // namespace

Value Access::read(Graph& graph, const Shape& shape, const Coordinates& variables) const {
  return view(graph, value, shape, {substituted(at, variables)});
}

Values ScoreFormula::inputs_of(const Values& wanted) const {
  const auto is_input = [&](Value value) { return scalars.producer(value).is<Parameter>(); };
  return filtered(ancestors(scalars, wanted, is_input), is_input);
}

bool ScoreFormula::has_product(Value scalar) const {
  return std::ranges::any_of(inputs_of({scalar}),
                             [&](Value input) { return products.contains(input); });
}

bool ScoreFormula::varies_along(Value scalar, int side) const {
  return std::ranges::any_of(inputs_of({scalar}), [&](Value input) {
    return products.contains(input) || mention(given.at(input).at, side);
  });
}

Value ScoreFormula::spread(Value scalar, Graph& graph, const Shape& shape,
                           const Coordinates& variables, double stand_in) const {
  std::map<Value, Value> made;
  for (const Value value : ancestors(scalars, {scalar}, [](Value /*value*/) { return false; })) {
    const Node& node = scalars.producer(value);
    if (products.contains(value)) {
      made[value] = splat(graph, Scalar::of(DType::F32, stand_in), shape);
    } else if (given.contains(value)) {
      made[value] = given.at(value).read(graph, shape, variables);
    } else {
      const Values operands = mapped(node.operands, [&](Value v) { return made.at(v); });
      made[value] = add_or_fold(graph, node, operands, {scalars.dtype(value), shape});
    }
  }
  return made.at(scalar);
}

std::optional<ScoreFormula> formula_of(const Graph& graph, const Values& family,
                                       const Values& users) {
  return FormulaWriter(graph, family).write(users);
}

}  // namespace anygpu
