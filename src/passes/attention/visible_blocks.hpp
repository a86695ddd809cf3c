#pragma once

#include "ops/expression.hpp"
#include "passes/attention/score_formula.hpp"

namespace anygpu {

/// Finds the blocks of a softmax's scores that a mask hides. It knows no kind of mask: it tries the
/// formula with a very large and a very small score. A point is hidden if even the one leaves it so
/// far below the row's best point with the other that its exponential is zero. That depends on the
/// mask alone, so all layers share the work. Where a still larger score could get through the mask,
/// each run bounds the scores by their factors, and hides nothing if the bound is too high.
class VisibleBlocks {
 public:
  /// The softmax is of `exponent`, over the side `keys`.
  VisibleBlocks(Graph& graph, const ScoreFormula& formula, Value exponent, int keys);

  /// Operands `first` and `end` of a sweep over that side, with all blocks unless `skips`.
  Values span(int over, bool skips) const;
  /// A guess at the share of the blocks that such a sweep takes.
  double share() const { return share_; }

 private:
  Graph& graph_;
  const ScoreFormula& formula_;
  Size alike_ = 1;  ///< So many neighbours in the batch, as the heads are, have one mask.
  std::optional<Expr> is_visible_;
  std::optional<Expr> is_usual_;  ///< Whether no score is larger than those that were tried.
  double share_ = 1;
};

}  // namespace anygpu
