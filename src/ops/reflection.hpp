#pragma once

#include "ops/expression.hpp"

namespace anygpu {

/// Householder's reflection 1 - factor v v', which makes a line's elements after `head` zero. v is
/// 1 at `head`, and zero before it. Lines run along the last of three dimensions.
class Reflection {
 public:
  /// Squares are summed unscaled, which saves a pass. So a matrix is first brought to this size.
  /// Then none overflows, and only lines far below its rounding errors count as zero.
  static constexpr double kBestSize = 0x1p40;

  Reflection(const Expr& line, const Expr& head);

  Expr vector() const;
  const Expr& factor() const { return factor_; }
  /// As in LAPACK: what is left of the line, with v in the place of its zeros.
  Expr packed() const;
  /// Its adjoint times each line. These sums do not wait for those that found the reflection.
  Expr reflect(const Expr& lines) const;

 private:
  Expr line_, head_, place_, tail_, rest_, stretch_, factor_;
};

/// The power of two at or below each magnitude, or 1 for one that is zero or subnormal.
Expr binade(const Expr& magnitudes);

}  // namespace anygpu
