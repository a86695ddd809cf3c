#include "frontends/tile/aggregation.hpp"

#include <cmath>

#include "base/error.hpp"
#include "ops/movement.hpp"
#include "ops/scanning.hpp"

namespace anygpu::tile {
namespace {

constexpr int64_t kLongestWindow = 64;

Ints united(Ints axes, const Ints& more) {
  for (const int64_t axis : more) add_once(axes, axis);
  return axes;
}

/// Tensors on the way span only those axes of the space that they need, in the operands' order.
class Lowering {
 public:
  Lowering(Graph& graph, const Aggregation& op) : graph_(graph), op_(op), space_(space_of(op)) {
    require(!op.is_assignment || reduced_.empty(),
            "this may assign an element twice: if it cannot, write + in place of =");
    for (const Index& bound : space_.guard.bounds())
      (kept(variables_in({bound})) == variables_in({bound}) ? outer_ : inner_).non_negative(bound);
  }

  Expr lower() {
    const bool is_plain = !op_.formula && !reduced_.empty();
    if (is_plain && op_.operands.size() == 2 && op_.fn == Fn::Add) return product();
    const auto totals = is_plain && op_.operands.size() == 1 ? scan() : std::nullopt;
    return totals ? *totals : reduction();
  }

 private:
  Ints kept(const Ints& axes) const {
    return filtered(axes, [&](int64_t axis) { return !contains(reduced_, axis); });
  }
  Value identity(DType dtype) const {
    const double bound = op_.fn == Fn::Max ? -INFINITY : INFINITY;
    const double neutral = op_.fn == Fn::Mul ? 1 : 0;
    return splat(graph_,
                 Scalar::of(dtype, op_.fn == Fn::Max || op_.fn == Fn::Min ? bound : neutral), {});
  }
  Expr spanning(const Ints& axes, const Expr& x, const Coordinates& at, const Guard& guard,
                std::optional<Value> fill = std::nullopt) const {
    const Shape shape = pick(space_.shape, axes);
    Coordinates places(space_.shape.size());
    for (int dim = 0; dim < std::ssize(axes); ++dim)
      places[axes[dim]] = Index::axis(dim, shape[dim]);
    IndexMap map{mapped(at, [&](const Index& index) { return index.substitute(places); }),
                 guard.substitute(places)};
    for (int64_t dim = 0; dim < x.rank(); ++dim)
      map.guard.within(map.coordinates[dim], x.size(dim));
    return x.with(view(graph_, x.value(), shape, map, fill));
  }
  Expr read(size_t operand, const Ints& axes, const Guard& guard = {}) const {
    return spanning(axes, op_.operands[operand], space_.reads[operand], guard);
  }
  Expr placed(const Expr& x, const Ints& axes) const {
    const Shape& shape = op_.result.shape;
    return x.with(view(graph_, x.value(), shape, {pick(axes_of(shape), axes), outer_}));
  }

  Expr product() const {
    Ints lhs = variables_in(space_.reads[0]);
    Ints rhs = variables_in(space_.reads[1]);
    Guard on_lhs;
    Guard on_rhs;
    for (const Index& bound : inner_.bounds()) {
      const bool fits_rhs = united(rhs, variables_in({bound})) == rhs;
      (fits_rhs ? on_rhs : on_lhs).non_negative(bound);
    }
    lhs = united(united(lhs, variables_in(on_lhs.bounds())), reduced_);
    rhs = united(rhs, reduced_);
    Ints result = kept(united(lhs, rhs));
    std::ranges::sort(result);
    const Expr left = read(0, lhs, on_lhs);
    return placed(left.with(contract(graph_, left.value(), read(1, rhs, on_rhs).value(),
                                     {lhs, rhs, result, Precision::Full, inner_}, left.dtype())),
                  result);
  }

  /// Running totals, if each result takes a dimension of the operand up to some place, or from one.
  std::optional<Expr> scan() const {
    if (reduced_.size() != 1 || inner_.bounds().size() != 1) return std::nullopt;
    const Expr& x = op_.operands[0];
    const int id = static_cast<int>(reduced_[0]);
    const Index axis = Index::axis(id, space_.shape[id]);
    Coordinates at = space_.reads[0];
    const int64_t dim = position_of(at, axis);
    const int64_t slope = inner_.bounds()[0].stride(id).value_or(0);
    if (dim == x.rank() || x.size(dim) != space_.shape[id] || std::abs(slope) != 1)
      return std::nullopt;
    at[dim] = inner_.bounds()[0].substitute(id, slope < 0 ? Index(0) : x.size(dim) - 1);
    if (contains(variables_in(at), id) || at[dim].range().high >= x.size(dim)) return std::nullopt;
    const Expr wide = (slope < 0 ? x : x.reversed({dim})).to(arithmetic_type(x.dtype()));
    const Values totals = running_totals(graph_, {wide.value()}, {identity(wide.dtype())}, dim,
                                         binary_region(op_.fn, wide.dtype()));
    return spanning(sequence(id), x.with(totals[0]).to(x.dtype()), at, outer_);
  }

  Expr reduction() const {
    Ints taps;  // A window's short axes go first, as in the built-in pooling.
    Ints axes;
    for (const Coordinates& at : sublist(space_.reads, 0, op_.operands.size())) {
      axes = united(axes, variables_in(at));
      for (const Index& index : at) {
        if (!kept(variables_in({index})).empty()) taps = united(taps, variables_in({index}));
      }
    }
    taps = filtered(taps, [&](int64_t axis) {
      return contains(reduced_, axis) && space_.shape[axis] <= kLongestWindow;
    });
    axes = united(united(united(taps, axes), variables_in(inner_.bounds())), reduced_);
    if (reduced_.empty()) std::ranges::sort(axes);
    const Shape shape = pick(space_.shape, axes);
    const Expr all = op_.term(mapped(sequence(std::ssize(op_.operands)),
                                     [&](int64_t operand) { return read(operand, axes); }))
                         .spread(shape);
    if (reduced_.empty()) return placed(all, axes);
    const Value start = identity(all.dtype());
    const Expr terms = spanning(axes, all, pick(axes_of(space_.shape), axes), inner_, start);
    const Values totals = reduce(graph_, {terms.value()}, {start}, {positions_in(axes, reduced_)},
                                 binary_region(op_.fn, all.dtype()));
    const Expr result = placed(all.with(totals[0]), kept(axes));
    return op_.fn == Fn::Add || has_terms() ? result
                                            : where(count_terms(graph_, op_) > 0, result, 0);
  }

  /// Whether the first, the middle or the last point is a term for every result.
  bool has_terms() const {
    return std::ranges::any_of(Ints{0, 1, 2}, [&](int64_t halves) {
      Coordinates at = axes_of(space_.shape);
      for (const int64_t axis : reduced_) at[axis] = (space_.shape[axis] - 1) * halves / 2;
      return inner_.substitute(at).always();
    });
  }

  Graph& graph_;
  const Aggregation& op_;
  Space space_;
  Ints reduced_ = sublist(sequence(std::ssize(space_.shape)), op_.result.shape.size());
  Guard outer_, inner_;  ///< The bounds that mention only the result's axes, and the others.
};

}  // namespace

Expr Aggregation::term(const Exprs& elements) const {
  if (formula) return formula(elements);
  return operands.size() == 1 ? elements[0] : elements[0] * elements[1];
}

Expr lower(Graph& graph, const Aggregation& op) {
  const auto is_empty = [](const Access& access) { return contains(access.shape, 0); };
  if (is_empty(op.result) || std::ranges::any_of(op.reads, is_empty)) {
    const Expr term = op.term(
        mapped(op.operands, [&](const Expr& x) { return x.with(splat(graph, {x.dtype()}, {})); }));
    return term.with(splat(graph, {term.dtype()}, op.result.shape));
  }
  const std::optional<Expr> convolved = as_convolution(op);
  return convolved ? *convolved : Lowering(graph, op).lower();
}

Expr count_terms(Graph& graph, Aggregation op) {
  const auto one = [&](const Exprs&) { return Expr(graph, splat(graph, {DType::S32, 1}, {})); };
  return lower(graph, {Fn::Add, std::move(op.result), {}, std::move(op.reads), one});
}

}  // namespace anygpu::tile
