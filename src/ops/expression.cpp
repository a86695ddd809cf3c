#include "ops/expression.hpp"

#include <limits>

#include "base/error.hpp"
#include "ops/complex.hpp"
#include "ops/control.hpp"
#include "ops/movement.hpp"

namespace anygpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Shape common_shape(Shape a, const Shape& b) {
  if (a.empty()) return b;
  require(b.empty() || a.size() == b.size(), "operands differ in rank");
  for (size_t dim = 0; dim < b.size(); ++dim) a[dim] = a[dim] == 1 ? b[dim] : a[dim];
  return a;
}

/// A trip may give a smaller shape that broadcasts to the state's.
Values like_state(const Exprs& next, const Exprs& state) {
  return mapped(sequence(std::ssize(next)),
                [&](int64_t i) { return next[i].spread(state[i].shape()).value(); });
}

}  // namespace

Expr Expr::reshaped(const Shape& shape) const { return with(reshape(*graph_, value_, shape)); }

Expr Expr::spread(const Shape& shape) const {
  if (this->shape() == shape) return *this;
  return with(broadcast(*graph_, value_, shape, sequence(std::ssize(this->shape()))));
}

Expr Expr::transposed(const Ints& order) const { return with(transpose(*graph_, value_, order)); }

Expr Expr::reversed(const Ints& dims) const { return with(reverse(*graph_, value_, dims)); }

Expr Expr::sliced(int64_t dim, Size start, Size limit) const {
  return with(slice_dim(*graph_, value_, dim, start, limit));
}

Expr Expr::padded(int64_t dim, Size low, Size high) const {
  std::vector<Padding> paddings(shape().size());
  paddings.at(dim) = {low, high};
  return with(pad(*graph_, value_, paddings));
}

Expr Expr::taken(int64_t dim, const Expr& indices) const {
  Shape others = shape();
  others.at(dim) = 1;
  const Shape result = common_shape(others, indices.shape());
  IndexMap map{axes_of(others), {}, {{0, std::max<Size>(size(dim) - 1, 0)}}};
  map.coordinates[dim] = Index::variable(static_cast<int>(result.size()), map.dynamic[0]);
  return with(view(*graph_, value_, result, map, std::nullopt, {indices.spread(result).value()}));
}

Expr Expr::reduced(Fn fn, const Ints& dims) const {
  const double bound = fn == Fn::Max ? -kInfinity : kInfinity;
  const double neutral = fn == Fn::Mul ? 1 : 0;
  const Value start =
      splat(*graph_, Scalar::of(dtype(), fn == Fn::Max || fn == Fn::Min ? bound : neutral), {});
  Shape kept = shape();
  for (const int64_t dim : dims) kept.at(dim) = 1;
  return with(reduce(*graph_, {value_}, {start}, {dims}, binary_region(fn, dtype()))[0])
      .reshaped(kept);
}

Expr Expr::positions(int64_t dim) const {
  Shape line(shape().size(), 1);
  line.at(dim) = size(dim);
  return with(iota(*graph_, {DType::S32, line}, axes_of(line)[dim]));
}

Exprs exprs_of(Graph& graph, const Values& values) {
  return mapped(values, [&](Value value) { return Expr(graph, value); });
}

Values values_of(const Exprs& exprs) {
  return mapped(exprs, [](const Expr& expr) { return expr.value(); });
}

Expr apply(Fn fn, const std::vector<Operand>& operands) {
  const size_t first_number = fn == Fn::Select ? 1 : 0;
  std::optional<Expr> model;
  Shape shape;
  for (size_t i = 0; i < operands.size(); ++i) {
    const std::optional<Expr>& tensor = operands[i].tensor;
    if (!tensor) continue;
    shape = common_shape(shape, tensor->shape());
    if (i >= first_number && (!model || is_complex(tensor->dtype()))) model = tensor;
  }
  ensure(model.has_value(), "a formula has a tensor in it");
  const Operand& last = operands.back();
  if (is_complex(model->dtype()) && (fn == Fn::Mul || fn == Fn::Div) &&
      !(last.tensor && is_complex(last.tensor->dtype()))) {
    return complex_of(apply(fn, {real_part(*model), last}), apply(fn, {imag_part(*model), last}));
  }
  Graph& graph = model->graph();
  Values values;
  for (const Operand& operand : operands) {
    if (!operand.tensor) {
      values.push_back(splat(graph, Scalar::of(model->dtype(), operand.number), shape));
      continue;
    }
    const bool is_promoted = values.size() >= first_number && is_complex(model->dtype());
    values.push_back(
        (is_promoted ? operand.tensor->to(DType::C64) : *operand.tensor).spread(shape).value());
  }
  return {graph, apply(graph, fn, values)};
}

Expr is_finite(const Expr& a) { return magnitude(a.to(arithmetic_type(a.dtype()))) < kInfinity; }

Expr with_rank(const Expr& x, int64_t rank) {
  return x.reshaped(concat(Shape(std::max<int64_t>(rank - x.rank(), 0), 1), x.shape()));
}

DType computed_as(DType dtype) { return dtype == DType::Pred ? DType::U8 : arithmetic_type(dtype); }

Expr joined(const Exprs& parts, int64_t dim) {
  return parts.at(0).with(concatenate(parts[0].graph(), values_of(parts), dim));
}

Exprs repeat(Size trips, const Exprs& state,
             const std::function<Exprs(const Expr&, const Exprs&)>& trip) {
  if (trips <= 0) return state;
  Graph& graph = state.at(0).graph();
  return exprs_of(graph, counted_loop(graph, trips, values_of(state),
                                      [&](Graph& body, Value counter, const Values& in) {
                                        return like_state(trip({body, counter}, exprs_of(body, in)),
                                                          state);
                                      }));
}

Exprs repeat_while(const Exprs& state, const std::function<Expr(const Exprs&)>& goes_on,
                   const std::function<Exprs(const Exprs&)>& trip) {
  Graph& graph = state.at(0).graph();
  const auto condition = [&](Graph& region, const Values& in) {
    const Expr each_one = goes_on(exprs_of(region, in)).to(DType::S32);
    const Expr any = each_one.reduced(Fn::Max, sequence(std::ssize(each_one.shape()))) > 0;
    return Values{any.reshaped({}).value()};
  };
  const auto body = [&](Graph& region, const Values& in) {
    return like_state(trip(exprs_of(region, in)), state);
  };
  return exprs_of(graph, loop_while(graph, values_of(state), condition, body));
}

}  // namespace anygpu
