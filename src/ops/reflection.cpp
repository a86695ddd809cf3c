#include "ops/reflection.hpp"

#include <cmath>

#include "ops/complex.hpp"

namespace anygpu {

Reflection::Reflection(const Expr& line, const Expr& head)
    : line_(line),
      head_(head),
      place_(line.positions(2)),
      tail_(where(place_ > head, line, 0)),
      rest_(head),
      stretch_(head),
      factor_(head) {
  const Expr first = line.taken(2, head);
  const Expr squares = squared_magnitude(first) + squared_magnitude(tail_).reduced(Fn::Add, {2});
  const Expr has_tail = (!equal(tail_, 0)).to(DType::S32).reduced(Fn::Max, {2}) > 0;
  // Squares that are subnormal have too few digits for an orthogonal reflection.
  const Expr is_done = ((!has_tail) & equal(imag_part(first), 0)) |
                       (squares < (squares.dtype() == DType::F64 ? 0x1p-960 : 0x1p-96));
  const Expr away = where(real_part(first) < 0, root(squares), -root(squares));
  rest_ = where(is_done, first, away);
  stretch_ = where(is_done, 0, 1 / (first - away));
  factor_ = where(is_done, 0, (away - first) / away);
}

Expr Reflection::vector() const { return where(equal(place_, head_), 1, tail_ * stretch_); }

Expr Reflection::packed() const {
  return where(place_ > head_, vector(), where(equal(place_, head_), rest_, line_));
}

Expr Reflection::reflect(const Expr& lines) const {
  const Expr overlap = lines.taken(2, head_) +
                       conjugate(stretch_) * (conjugate(tail_) * lines).reduced(Fn::Add, {2});
  return lines - vector() * (conjugate(factor_) * overlap);
}

Expr binade(const Expr& magnitudes) {
  const DType bits = magnitudes.dtype() == DType::F64 ? DType::S64 : DType::S32;
  const Expr exponent = magnitudes.bits_as(bits) & magnitudes.filled(HUGE_VAL).bits_as(bits);
  return where(exponent > 0, exponent.bits_as(magnitudes.dtype()), 1);
}

}  // namespace anygpu
