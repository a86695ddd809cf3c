#include "passes/attention/visible_blocks.hpp"

#include "ops/movement.hpp"

namespace anygpu {
namespace {

constexpr int64_t kBlock = FlashAttention::kBlock;
/// exp() of less than minus this is zero in float32.
constexpr double kUnderflow = 110;
/// Beyond it a float32 score is off by more than 4, and a mask that adds -1e9 starts to leak.
constexpr double kUsualScore = 1e8;
constexpr double kLargestScore = 1e37;
constexpr double kLargestFloat16 = 65504;

/// The largest score to try.
struct Reach {
  double score = kLargestScore;
  Value product = -1;
};

/// Whether the node lets a mask decide by how much a score drops. One that puts the least number in
/// its place hides it however large it is.
bool may_leak(const ScoreFormula& formula, const Node& node, int keys) {
  const Values others = filtered(node.operands, [&](Value v) { return !formula.has_product(v); });
  if (std::ranges::none_of(others, [&](Value v) { return formula.varies_along(v, keys); }))
    return false;
  const auto least = formula.scalars.splat_value(others.back());
  return !node.is(Fn::Select) || !least || !(least->real() < -kLargestScore);
}

/// Nothing unless the scalar only ever rises, or only ever falls, with one product.
std::optional<Reach> reach_if_monotonic(const ScoreFormula& formula, Value scalar, int keys) {
  double reach = kLargestScore;
  while (!formula.products.contains(scalar)) {
    const Node& node = formula.scalars.producer(scalar);
    const Values ways = filtered(node.operands, [&](Value v) { return formula.has_product(v); });
    const Fn fn = std::get<Elementwise>(node.op).fn;
    const std::array steady{Fn::Convert, Fn::Neg, Fn::Tanh, Fn::Add,   Fn::Sub,
                            Fn::Mul,     Fn::Max, Fn::Min,  Fn::Select};
    if (ways.size() != 1 || !is_float(formula.scalars.dtype(ways[0])) ||
        (fn == Fn::Div ? ways[0] != node.operands[0] : !contains(steady, fn)))
      return std::nullopt;
    if (may_leak(formula, node, keys)) reach = kUsualScore;
    scalar = ways[0];
    // Only a score that is rounded as it is cannot be larger.
    if (formula.products.contains(scalar) && formula.scalars.dtype(node.results[0]) == DType::F16)
      reach = kLargestFloat16;
  }
  return Reach{reach, scalar};
}

/// No element of the product is larger. It is NaN if a factor is.
Expr bound_of(Graph& graph, const ScoreFormula::Product& product) {
  const auto largest = [&](const Access& factor) {
    const Expr all(graph, factor.value);
    return magnitude(all).reduced(Fn::Max, sequence(all.rank())).reshaped({});
  };
  return largest(product.factors[0]) * largest(product.factors[1]) *
         static_cast<double>(product.depth);
}

}  // namespace

VisibleBlocks::VisibleBlocks(Graph& graph, const ScoreFormula& formula, Value exponent, int keys)
    : graph_(graph), formula_(formula) {
  const Values masks =
      filtered(formula.inputs_of({exponent}), [&](Value v) { return formula.given.contains(v); });
  const auto vary_along = [&](int side) {
    return std::ranges::any_of(masks, [&](Value mask) { return formula.varies_along(mask, side); });
  };
  const auto reach = reach_if_monotonic(formula, exponent, keys);
  if (!reach || !vary_along(keys)) return;
  if (vary_along(ScoreFormula::other(keys)))
    share_ = 0.5 + 0.5 / static_cast<double>(ceil_div(formula.points[keys].hint(), kBlock));

  const auto is_alike = [&](Size count) {
    Coordinates at = axes_of(formula.points);
    at[0] = Index::axis(0, formula.points[0] / count) * count + Index::axis(3, count);
    return std::ranges::none_of(masks, [&](Value mask) {
      return std::ranges::any_of(formula.given.at(mask).at, [&](const Index& index) {
        return index.substitute(at).mentions(3);
      });
    });
  };
  for (auto size = formula.batch_shape.rbegin();
       size != formula.batch_shape.rend() && is_alike(alike_ * *size); ++size)
    alike_ *= *size;

  const Shape shape{formula.points[0] / alike_, formula.points[1], formula.points[2]};
  Coordinates at = axes_of(shape);
  at[0] = at[0] * alike_;
  const auto with = [&](double score) {
    return Expr(graph, formula.spread(exponent, graph, shape, at, score)).to(DType::F32);
  };
  const Expr one = with(reach->score);
  const Expr other = with(-reach->score);
  is_visible_ = !(larger(one, other) < smaller(one, other).reduced(Fn::Max, {keys}) - kUnderflow);
  if (reach->score == kUsualScore)
    is_usual_ = bound_of(graph, formula.products.at(reach->product)) <= kUsualScore;
}

Values VisibleBlocks::span(int over, bool skips) const {
  const int side = ScoreFormula::other(over);
  const Size rows = formula_.points[side];
  const Shape shape{formula_.points[0], ceil_div(rows, kBlock)};
  const Size blocks = ceil_div(formula_.points[over], kBlock);
  if (!is_visible_ || !skips)
    return {iota(graph_, {DType::S32, shape}, 0), iota(graph_, {DType::S32, shape}, blocks)};
  // Both are maxima from zero up, so that they share their passes.
  const Type numbers{DType::S32, is_visible_->shape()};
  const Expr block(graph_, iota(graph_, numbers, axes_of(numbers.shape)[over] / kBlock));
  const Coordinates at = axes_of(shape);
  const Expr all(graph_, iota(graph_, {DType::S32, {}}, blocks));
  const auto most = [&](const Expr& count) {
    const Expr by_row =
        where(*is_visible_, count, 0).reduced(Fn::Max, {over}).reshaped({shape[0] / alike_, rows});
    const Expr by_block = by_row.padded(1, 0, shape[1] * kBlock - rows)
                              .reshaped({by_row.size(0), shape[1], kBlock})
                              .reduced(Fn::Max, {2});
    const Expr found =
        by_block.with(view(graph_, by_block.value(), shape, {{at[0] / alike_, at[1], 0}}));
    return is_usual_ ? where(*is_usual_, found, all) : found;
  };
  return values_of({all - most(all - block), most(block + 1)});
}

}  // namespace anygpu
