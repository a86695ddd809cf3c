#pragma once

#include "base/files.hpp"
#include "ops/expression.hpp"

namespace anygpu::darknet {

/// YOLO9000's classes, each of which is a kind of an earlier one. Siblings follow each other.
class Tree {
 public:
  /// A line has a class's name, and its parent's number or -1.
  explicit Tree(const std::vector<Line>& lines);

  int64_t classes() const { return std::ssize(parents_); }
  /// From logits along the last dimension: the probability of the deepest class that is likelier
  /// than not, and 0 for all others. Siblings share their parent's probability by a softmax.
  Expr probabilities(const Expr& logits) const;

 private:
  Ints parents_;
};

}  // namespace anygpu::darknet
