#include "frontends/tile/gradients.hpp"

#include <set>

#include "ops/layers.hpp"
#include "ops/movement.hpp"

namespace anygpu::tile {
namespace {

/// Of y = fn(in) by its operand k. At kinks it is JAX's. Nothing where it is 0 throughout.
std::optional<Expr> elementwise_gradient(Fn fn, const Exprs& in, size_t k, const Expr& y,
                                         const Expr& back) {
  const Expr& a = in.front();
  const Expr& b = in.back();
  switch (fn) {
    case Fn::Convert: return back.to(a.dtype());
    case Fn::Neg: return -back;
    case Fn::Abs: return where(a >= 0, back, -back);
    case Fn::Sqrt: return back * 0.5 / y;
    case Fn::Exp: return back * y;
    case Fn::Log: return back / a;
    case Fn::Sin: return back * apply(Fn::Cos, {a});
    case Fn::Cos: return -back * apply(Fn::Sin, {a});
    case Fn::Tan: return back * (1 + y * y);
    case Fn::Sinh: return back * apply(Fn::Cosh, {a});
    case Fn::Cosh: return back * apply(Fn::Sinh, {a});
    case Fn::Tanh: return back * (1 + y) * (1 - y);
    case Fn::Asin: return back / root((1 + a) * (1 - a));
    case Fn::Acos: return -back / root((1 + a) * (1 - a));
    case Fn::Atan2: return back * (k == 0 ? b : -a) / (a * a + b * b);
    case Fn::Add: return back;
    case Fn::Sub: return k == 0 ? back : -back;
    case Fn::Mul: return back * in[1 - k];
    case Fn::Div: return k == 0 ? back / b : -back * y / b;
    case Fn::Pow:
      if (k == 0) return back * b * apply(Fn::Pow, {a, where(equal(a, 0) & equal(b, 0), 0, b - 1)});
      return back * y * apply(Fn::Log, {where(equal(a, 0), 1, a)});
    case Fn::Max:
    case Fn::Min: return where(equal(in[k], y), where(equal(a, b), back * 0.5, back), 0);
    case Fn::Select: return k == 1 ? where(a, back, 0) : where(a, 0, back);
    default: return std::nullopt;
  }
}

/// With a function applied to each term. A lone operand stays one, since it may be scanned.
Aggregation changed(Aggregation op, Fn fn, const std::function<Expr(const Expr&)>& change) {
  if (!op.formula && op.operands.size() == 1) {
    op.operands[0] = change(op.operands[0]);
  } else {
    op.formula = [op, change](const Exprs& elements) { return change(op.term(elements)); };
  }
  op.fn = fn;
  return op;
}

/// A sum whose last operand is `x`, which is read where the result is written.
Aggregation reading(Aggregation op, const Expr& x) {
  op.reads.insert(op.reads.begin() + std::ssize(op.operands), op.result);
  op.operands.push_back(x);
  return {Fn::Add, op.result, op.operands, op.reads};
}

}  // namespace

Expr Differentiator::with_rule(const Expr& result, const Exprs& operands, Rule rule) {
  const Value copy = view(graph_, result.value(), result.shape(), {axes_of(result.shape())});
  rules_[copy] = {values_of(operands), std::move(rule)};
  return result.with(copy);
}

Aggregation Differentiator::transposed(Aggregation sum, size_t operand, const Expr& back) {
  Aggregation made = reading(sum, back);
  made.result = sum.reads[operand];
  if (sum.formula) {
    made.formula = [this, formula = std::move(sum.formula), operand](const Exprs& elements) {
      const Expr term = formula(sublist(elements, 0, elements.size() - 1));
      return gradients({term}, {elements.back()}, {elements[operand]})[0];
    };
  } else {
    made.operands.erase(made.operands.begin() + operand);
    made.reads.erase(made.reads.begin() + operand);
  }
  return made;
}

Expr Differentiator::aggregate(const Aggregation& op) {
  const Expr result = lower(graph_, op);
  if (order_ == 0 || !is_float(result.dtype())) return result;
  if (op.fn != Fn::Add) return op.fn == Fn::Mul ? product(op) : extreme(op);
  return with_rule(result, op.operands, [this, op](size_t k, const Expr&, const Expr& back) {
    return aggregate(transposed(op, k, back));
  });
}

/// It changes as the mean of the terms that equal it.
Expr Differentiator::extreme(const Aggregation& op) {
  const Expr best = with_rule(lower(graph_, op), {}, nullptr);
  Aggregation ties = reading(op, best);
  const auto term = [op](const Exprs& all) { return op.term(sublist(all, 0, all.size() - 1)); };
  ties.formula = [=](const Exprs& all) { return equal(term(all), all.back()).to(DType::S32); };
  const Expr count = larger(lower(graph_, ties), 1).to(arithmetic_type(best.dtype()));
  ties.formula = [=](const Exprs& all) {
    return where(equal(term(all), all.back()), term(all), 0);
  };
  return with_rule(best, {aggregate(ties)}, [count](size_t, const Expr&, const Expr& back) {
    return (back.to(count.dtype()) / count).to(back.dtype());
  });
}

/// The terms other than 0 change as the exponential of the sum of their logarithms. Newton's
/// identities give the product of n zeros from the sums of their powers, for n up to the order.
Expr Differentiator::product(const Aggregation& op) {
  const Aggregation others =
      changed(op, Fn::Mul, [](const Expr& x) { return where(equal(x, 0), 1, x); });
  const Expr logs = aggregate(
      changed(others, Fn::Add, [](const Expr& x) { return apply(Fn::Log, {magnitude(x)}); }));
  const Expr zeros =
      lower(graph_, changed(op, Fn::Add, [](const Expr& x) { return equal(x, 0).to(DType::S32); }));
  Exprs sums;
  Exprs products{logs.filled(1)};
  Expr chosen = where(equal(zeros, 0), products[0], 0);
  for (int n = 1; n <= order_; ++n) {
    sums.push_back(aggregate(changed(op, Fn::Add, [n](const Expr& x) {
      return where(equal(x, 0), apply(Fn::Pow, {where(equal(x, 0), x, 0), n}), 0);
    })));
    Expr next = logs.filled(0);
    for (int i = 0; i < n; ++i) next = next + products[n - 1 - i] * sums[i] * (1 - i % 2 * 2);
    products.push_back(next / n);
    chosen = where(equal(zeros, n), products.back(), chosen);
  }
  return chosen * with_rule(lower(graph_, others), {logs},
                            [](size_t, const Expr& y, const Expr& back) { return back * y; });
}

Expr Differentiator::broadcast(const Expr& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const Coordinates axes = mapped(sequence(std::ssize(shape)), unknown);
  Coordinates at = sublist(axes, shape.size() - x.rank());
  for (int64_t dim = 0; dim < x.rank(); ++dim) at[dim] = x.size(dim) == 1 ? 0 : at[dim];
  return aggregate({Fn::Add, {axes, shape}, {x}, {{at, x.shape()}}});
}

Expr Differentiator::reshape(const Expr& x, const Shape& shape) {
  return with_rule(x.reshaped(shape), {x}, [this, x](size_t, const Expr&, const Expr& back) {
    return reshape(back, x.shape());
  });
}

Expr Differentiator::sigmoid(const Expr& x) {
  return with_rule(anygpu::sigmoid(x), {x},
                   [](size_t, const Expr& y, const Expr& back) { return back * y * (1 - y); });
}

Exprs Differentiator::gradients(const Exprs& results, const Exprs& backs, const Exprs& wanted) {
  const auto operands_of = [&](Value value) {
    if (rules_.contains(value)) return rules_.at(value).first;
    return graph_.producer(value).is<Elementwise>() ? graph_.producer(value).operands : Values();
  };
  std::set<Value> varying;
  const auto varies = [&](Value value) { return varying.contains(value); };
  for (const Expr& x : wanted) varying.insert(x.value());
  for (Value value = *varying.begin(); value < graph_.value_count(); ++value) {
    if (is_float(graph_.dtype(value)) && std::ranges::any_of(operands_of(value), varies))
      varying.insert(value);
  }
  std::map<Value, Expr> found;
  const auto add = [&](Value value, const std::optional<Expr>& part) {
    if (part)
      found.insert_or_assign(value, found.contains(value) ? found.at(value) + *part : *part);
  };
  for (size_t i = 0; i < results.size(); ++i) add(results[i].value(), backs[i]);
  for (const Value value : Values(varying.rbegin(), varying.rend())) {
    const Exprs in = exprs_of(graph_, found.contains(value) ? operands_of(value) : Values());
    for (size_t k = 0; k < in.size(); ++k) {
      if (!varies(in[k].value())) continue;
      const Expr y(graph_, value);
      add(in[k].value(), rules_.contains(value)
                             ? rules_.at(value).second(k, y, found.at(value))
                             : elementwise_gradient(graph_.producer(value).as<Elementwise>()->fn,
                                                    in, k, y, found.at(value)));
    }
  }
  return mapped(wanted, [&](const Expr& x) {
    return found.contains(x.value()) ? found.at(x.value()) : x.filled(0);
  });
}

}  // namespace anygpu::tile
