#include "compiler/composer.hpp"

#include <cmath>

#include "ops/addressing.hpp"
#include "ops/control.hpp"
#include "ops/indexing.hpp"
#include "ops/pooling.hpp"
#include "ops/scanning.hpp"

namespace anygpu {
namespace {

constexpr double kSmall = 6;
constexpr double kLargest = 1 << 22;

/// No symbol grows beyond its hint.
double real(Size count) { return static_cast<double>(count.hint()); }

}  // namespace

Program Composer::program(int64_t steps) {
  Program made{"composed", {}, {}};
  Graph& g = made.graph;
  Pool pool;
  for (Shape shape = some_shape(); pool.size() < 5;) {
    pool.push_back({Expr(g, g.add_parameter({stored_, shape})).to(DType::F32), kSmall});
    if (random_.one_in(2)) shape = some_shape();
  }
  const Pool given = pool;
  grow(pool, steps, 2);
  for (const int64_t number : random_.permutation(std::ssize(given))) {
    const Bounded& old = given[number];
    const Bounded next = fitted(pool, old.x.shape());
    g.results.push_back((random_.one_in(2) ? next : arithmetic(old, next)).x.value());
    made.aliases.push_back(random_.one_in(4) ? -1 : static_cast<int>(number));
  }
  for (const Bounded& one : {pool.back(), recent(pool), random_.choice(pool)}) {
    g.results.push_back((random_.one_in(2) ? one.x : -one.x).value());
    made.aliases.push_back(-1);
  }
  g.results.push_back((-given[0].x).value());  // So that a kernel runs, whatever else is folded.
  made.aliases.push_back(-1);
  for (Value& result : g.results) result = convert(g, result, stored_);
  return made;
}

std::vector<Tensor> Composer::arguments(const Graph& graph) {
  return mapped(graph.types(graph.parameters()), [&](const Type& type) {
    return Tensor::from(type, mapped(sequence(type.elements()),
                                     [&](int64_t) { return real(random_.between(-6, 6)); }));
  });
}

Shape Composer::some_shape() {
  if (real_sizes_) return vary_(random_.rows(most_elements_));
  return vary_(random_.shape(random_.between(1, 4), random_.one_in(4) ? most_elements_ : 600));
}

void Composer::grow(Pool& pool, int64_t steps, int depth) {
  for (; steps > 0; --steps) {
    const Bounded a = recent(pool);
    Pool made;
    switch (random_.between(0, depth > 0 ? 17 : 15)) {
      case 0:
      case 1: made = {moved(a, pool)}; break;
      case 2:
      case 3:
      case 4: made = {reduced(a)}; break;
      case 5:
      case 6: made = {product_with(a, pool)}; break;
      case 7: made = {slid_over(a, pool)}; break;
      case 8:
      case 9: made = {indexed(a, pool)}; break;
      case 10: made = {narrowed(a)}; break;
      case 16: made = scanned(pool, depth - 1); break;
      case 17: made = branched(pool, depth - 1); break;
      default: made = {arithmetic(a, fitted(pool, a.x.shape()))};
    }
    for (const Bounded& one : made) {
      if (one.x.elements().hint() <= most_elements_ && one.x.rank() <= 5)
        pool.push_back(one.x.rank() > 0 ? one : Bounded{one.x.reshaped({1}), one.bound});
    }
  }
}

Composer::Bounded Composer::recent(const Pool& pool) {
  const int64_t last = std::ssize(pool) - 1;
  return pool[random_.between(random_.one_in(4) ? 0 : std::max<int64_t>(last - 2, 0), last)];
}

Composer::Bounded Composer::fitted(const Pool& pool, const Shape& shape) {
  const Pool alike = filtered(pool, [&](const Bounded& one) { return one.x.shape() == shape; });
  if (!alike.empty() && !random_.one_in(5)) return recent(alike);
  const auto [x, bound] = recent(pool);
  const Size count = product(shape);
  if (x.elements() == count) return {x.reshaped(shape), bound};
  ensure(x.elements() > 0, "there is something to repeat");
  Coordinates axes = axes_of(shape);
  if (!axes.empty() && random_.one_in(2)) axes[random_.between(0, std::ssize(axes) - 1)] = 0;
  const IndexMap tiled{unflatten(flatten(axes, shape) % x.elements(), x.shape())};
  return {x.with(view(x.graph(), x.value(), shape, tiled)), bound};
}

Composer::Bounded Composer::within(const Bounded& a, double bound) {
  if (a.bound <= bound) return a;
  return {random_.one_in(2) ? (a.x.to(DType::S32) % 7).to(DType::F32)
                            : a.x - 8 * apply(Fn::Floor, {a.x * 0.125}) - 3,
          kSmall};
}

Expr Composer::indices(const Pool& pool, const Shape& shape, Size count) {
  const Expr x = apply(Fn::Abs, {fitted(pool, shape).x}).to(DType::S32);
  return x % x.with(iota(x.graph(), {DType::S32, {}}, count));
}

Composer::Bounded Composer::arithmetic(const Bounded& a, const Bounded& b) {
  const auto [x, left] = within(a, 2000);
  const auto [y, right] = within(b, 2000);
  switch (random_.between(0, 6)) {
    case 0: return {x * y + 1, left * right + 1};
    case 1: return {apply(Fn::Max, {x, y}), std::max(left, right)};
    case 2: return {apply(Fn::Select, {0 < x, y, -x}), std::max(left, right)};
    case 3: return {apply(Fn::Max, {x - y, 0}), left + right};
    case 4: return {x + y, left + right};
    case 5: return {-(x * y), left * right};
    default: return {2 * x - y, 2 * left + right};
  }
}

Composer::Bounded Composer::moved(const Bounded& a, const Pool& pool) {
  const auto [x, bound] = a;
  Graph& g = x.graph();
  const int64_t dim = random_.between(0, x.rank() - 1);
  const Bounded other = fitted(pool, x.shape());
  const double larger = std::max(bound, other.bound);
  switch (random_.between(0, 7)) {
    case 0: return {x.reshaped(pick(x.shape(), random_.permutation(x.rank()))), bound};
    case 1: return {x.reversed({dim}), bound};
    case 2:
      return {x.sliced(dim,
                       x.size(dim).is_plain() ? Size(random_.between(0, x.size(dim) - 1))
                                              : x.size(dim) / 2,
                       x.size(dim)),
              bound};
    case 3: return {x.with(concatenate(g, {x.value(), other.x.value()}, dim)), larger};
    case 4: return {x.padded(dim, 1, -1), bound};
    case 5: {
      std::vector<Padding> paddings(x.rank());
      paddings[dim].low = random_.between(0, 2);
      paddings[dim].interior = random_.between(0, 1);
      const Bounded fill = fitted(pool, {});
      return {x.with(pad(g, x.value(), paddings, fill.x.value())), std::max(bound, fill.bound)};
    }
    default: return {x.transposed(random_.permutation(x.rank())), bound};
  }
}

Composer::Bounded Composer::narrowed(const Bounded& a) {
  const auto [x, bound] = within(a, 100);
  Graph& g = x.graph();
  const Value narrow =
      convert(g, x.value(), random_.choice<DType>({DType::F16, DType::BF16, DType::S8}));
  const Value kept = random_.one_in(2) ? narrow : g.add(Materialize{}, {narrow}, g.type(narrow));
  return {x.with(kept).to(DType::F32), bound};
}

Composer::Bounded Composer::reduced(const Bounded& a) {
  const int64_t rank = a.x.rank();
  Ints dims{rank - 1};
  if (random_.one_in(2)) dims = sublist(random_.permutation(rank), 0, random_.between(1, rank));
  std::ranges::sort(dims);
  const double terms = real(product(pick(a.x.shape(), dims)));
  const auto [x, bound] = within(a, kLargest / terms);
  if (random_.one_in(8)) {
    Graph& g = x.graph();
    const Values totals = running_totals(g, {x.value()}, {splat(g, {DType::F32, 0}, {})}, dims[0],
                                         binary_region(Fn::Add, DType::F32));
    return {x.with(totals[0]), bound * terms};
  }
  const Bounded total = random_.one_in(3) ? Bounded{x.reduced(Fn::Max, dims), bound}
                                          : Bounded{x.reduced(Fn::Add, dims), bound * terms};
  return random_.one_in(3) ? total : arithmetic(a, {total.x.spread(x.shape()), total.bound});
}

Composer::Bounded Composer::product_with(const Bounded& a, const Pool& pool) {
  const int64_t rank = a.x.rank();
  const Ints order = random_.permutation(rank);
  const Ints summed =
      random_.one_in(2) ? Ints{rank - 1} : sublist(order, 0, random_.between(1, rank));
  const Ints kept = other_dims(rank, summed);
  const Size width = random_.one_in(2) ? a.x.size(rank - 1) : random_.shape(1, 33)[0];
  const Shape sizes = concat(a.x.shape(), {width});
  Contraction labels{sequence(rank), concat(summed, {rank}), concat(kept, {rank})};
  if (!kept.empty() && random_.one_in(4)) labels.rhs.push_back(kept[0]);
  for (Ints* list : {&labels.rhs, &labels.result}) {
    if (random_.one_in(3)) *list = pick(*list, random_.permutation(std::ssize(*list)));
  }
  if (width.hint() > 100 || product(pick(sizes, labels.rhs)).hint() > 100 * 9000 ||
      product(pick(sizes, labels.result)).hint() > 100 * 9000)
    return a;
  const double terms = real(product(pick(sizes, summed)));
  const auto [x, left] = within(a, std::sqrt(kLargest / terms));
  const auto [y, right] =
      within(fitted(pool, pick(sizes, labels.rhs)), std::sqrt(kLargest / terms));
  return {x.with(contract(x.graph(), x.value(), y.value(), labels, DType::F32)),
          left * right * terms};
}

Composer::Bounded Composer::slid_over(const Bounded& a, const Pool& pool) {
  if (a.x.rank() < 3) return reduced(a);
  const auto [x, bound] = within(a, 50);
  Graph& g = x.graph();
  const int64_t last = x.rank() - 1;
  std::vector<Window> windows(x.rank());
  for (int64_t dim = 1; dim < last; ++dim)
    windows[dim] = {random_.between(1, 3), random_.between(1, 2), 1, 1, random_.between(1, 2)};
  if (random_.one_in(3) || x.size(last).hint() > 100) {
    const Values pooled = reduce_windows(g, {x.value()}, {splat(g, {DType::F32, 0}, {})}, windows,
                                         binary_region(Fn::Add, DType::F32));
    return {x.with(pooled[0]), 27 * bound};
  }
  const Ints layout = concat({0, last}, sublist(sequence(last), 1));
  Convolution how{layout, sequence(x.rank()), layout, sublist(windows, 1, last)};
  how.feature_groups = random_.one_in(3) && x.size(last).is_plain() ? x.size(last).hint() : 1;
  const Shape filter =
      concat({random_.one_in(2) || how.feature_groups > 1 ? x.size(last) : random_.shape(1, 17)[0],
              x.size(last) / how.feature_groups},
             mapped(how.windows, [](const Window& window) { return window.size; }));
  const Bounded weights = within(fitted(pool, filter), kSmall);
  return {x.with(convolve(g, x.value(), weights.x.value(), how, DType::F32)),
          bound * kSmall * real(product(sublist(filter, 1)))};
}

Composer::Bounded Composer::indexed(const Bounded& a, const Pool& pool) {
  const auto [x, bound] = within(a, 2000);
  Graph& g = x.graph();
  if (random_.one_in(2)) {
    const Shape sizes = mapped(x.shape(), [&](Size size) {
      return random_.one_in(2) ? size : Size(random_.between(1, size.is_plain() ? size.hint() : 1));
    });
    const Values starts =
        mapped(x.shape(), [&](Size size) { return indices(pool, {}, size).value(); });
    if (random_.one_in(3)) return {x.with(dynamic_slice(g, x.value(), starts, sizes)), bound};
    const Bounded update = fitted(pool, sizes);
    return {x.with(dynamic_update_slice(g, x.value(), update.x.value(), starts)),
            std::max(bound, update.bound)};
  }
  const int64_t dim = random_.between(0, x.rank() - 1);
  const Size count = random_.one_in(2) ? x.size(dim) : Size(random_.between(1, 9));
  const Addressing at = Addressing::by_slice(x.shape(), indices(pool, {count}, x.size(dim)), dim,
                                             Negatives::Outside, nullptr);
  if (random_.one_in(2)) return {at.take(x), bound};
  const Bounded updates = within(fitted(pool, at.shape()), 100);
  return {at.put(x, updates.x, random_.one_in(2) ? std::optional(Fn::Add) : std::nullopt),
          bound + real(count) * updates.bound};
}

/// As a recurrent layer and its gradient are: two states, a running total and a stack that grows,
/// beside a stack that is read and a tensor that stays.
Composer::Pool Composer::scanned(const Pool& pool, int depth) {
  const int64_t trips = random_.between(1, 5);
  const auto small = [&](const Bounded& one) { return within(one, kSmall).x; };
  const Expr first = small(recent(pool));
  const Shape shape = first.shape();
  const Shape stack = concat({trips}, shape);
  if (product(stack).hint() > most_elements_) return {};
  const Exprs state{first,
                    small(recent(pool)),
                    small(fitted(pool, shape)),
                    random_.one_in(2) ? small(fitted(pool, stack))
                                      : first.filled(0).reshaped(concat({1}, shape)).spread(stack),
                    small(fitted(pool, stack)),
                    small(random_.choice(pool))};
  const auto trip = [&](Graph& body, Value counter, const Values& values) {
    const Exprs in = exprs_of(body, values);
    const Values corner = concat({counter}, Values(shape.size(), splat(body, {DType::S32, 0}, {})));
    const Shape row = concat({1}, shape);
    const Expr read = in[4].with(dynamic_slice(body, values[4], corner, row)).reshaped(shape);
    Pool inner{{in[1], kSmall}, {in[0], kSmall}, {in[5], kSmall}, {read, kSmall}};
    grow(inner, random_.between(1, 5), depth);
    const Bounded term = product_with(recent(inner), inner);
    const Expr added = within(fitted({term}, shape), kLargest / 8).x;
    const Expr kept = small(fitted(inner, shape)).reshaped(row);
    return Values{small(fitted(inner, shape)).value(), small(fitted(inner, in[1].shape())).value(),
                  (in[2] + added).value(),
                  dynamic_update_slice(body, values[3], kept.value(), corner)};
  };
  const Exprs after =
      exprs_of(first.graph(), counted_loop(first.graph(), trips, values_of(state), trip));
  return {{after[1], kSmall}, {after[3], kSmall}, {after[2], kLargest}, {after[0], kSmall}};
}

Composer::Pool Composer::branched(const Pool& pool, int depth) {
  const Pool given{recent(pool), random_.choice(pool), recent(pool)};
  Graph& g = given[0].x.graph();
  const Values operands = mapped(given, [](const Bounded& one) { return one.x.value(); });
  std::vector<Graph> regions(2);
  for (Graph& region : regions) {
    Pool inner = mapped(given, [&](const Bounded& one) {
      return Bounded{{region, f32(region, one.x.shape())}, one.bound};
    });
    grow(inner, random_.between(0, 3), depth);
    region.results =
        mapped(given, [&](const Bounded& one) { return fitted(inner, one.x.shape()).x.value(); });
  }
  const Values selector{indices(pool, {}, 2).value()};
  return mapped(g.add(Branch{}, concat(selector, operands), g.types(operands), regions),
                [&](Value result) { return Bounded{{g, result}, kLargest}; });
}

}  // namespace anygpu
