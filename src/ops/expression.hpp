#pragma once

#include <functional>

#include "ops/build.hpp"

// Formulas on a graph's tensors, written as in NumPy. Scalars and dimensions of size 1 are
// broadcast, a plain number takes the type of the other operand, and a real may meet a complex.
namespace anygpu {

/// A value together with its graph.
class Expr {
 public:
  Expr(Graph& graph, Value value) : graph_(&graph), value_(value) {}

  Graph& graph() const { return *graph_; }
  Value value() const { return value_; }
  DType dtype() const { return graph_->dtype(value_); }
  Shape shape() const { return graph_->shape(value_); }
  int64_t rank() const { return std::ssize(shape()); }
  Size elements() const { return graph_->elements(value_); }
  Size size(int64_t dim) const { return shape().at(dim); }

  Expr to(DType dtype) const { return with(convert(*graph_, value_, dtype)); }
  Expr bits_as(DType dtype) const { return with(bitcast(*graph_, value_, dtype)); }
  Expr reshaped(const Shape& shape) const;
  Expr spread(const Shape& shape) const;
  Expr transposed(const Ints& order) const;
  Expr reversed(const Ints& dims) const;
  Expr sliced(int64_t dim, Size start, Size limit) const;
  /// Negative sizes cut.
  Expr padded(int64_t dim, Size low, Size high) const;
  /// The elements whose positions along the dimension are `indices` (s32), clamped.
  Expr taken(int64_t dim, const Expr& indices) const;
  /// Add, Mul, Max or Min over dimensions, which stay with size 1.
  Expr reduced(Fn fn, const Ints& dims) const;
  /// 0, 1, 2... along the dimension, as s32, with size 1 elsewhere.
  Expr positions(int64_t dim) const;
  /// A tensor of this type, with the number everywhere.
  Expr filled(double number) const { return with(splat_like(*graph_, value_, number)); }
  /// The same for a size, which may be symbolic.
  Expr filled_with(Size size) const { return with(iota(*graph_, graph_->type(value_), size)); }
  /// The same, which is stored and not computed again where it is used.
  Expr stored() const { return with(graph_->add(Materialize{}, {value_}, graph_->type(value_))); }
  /// Another value of the same graph.
  Expr with(Value value) const { return {*graph_, value}; }

 private:
  Graph* graph_;
  Value value_;
};

using Exprs = std::vector<Expr>;

Exprs exprs_of(Graph& graph, const Values& values);
Values values_of(const Exprs& exprs);

struct Operand {
  Operand(const Expr& tensor) : tensor(tensor) {}  // NOLINT(google-explicit-constructor)
  Operand(double number) : number(number) {}       // NOLINT(google-explicit-constructor)

  std::optional<Expr> tensor;
  double number = 0;
};

Expr apply(Fn fn, const std::vector<Operand>& operands);

inline Expr operator-(const Expr& a) { return apply(Fn::Neg, {a}); }
inline Expr operator!(const Expr& a) { return apply(Fn::Not, {a}); }
inline Expr operator+(const Operand& a, const Operand& b) { return apply(Fn::Add, {a, b}); }
inline Expr operator-(const Operand& a, const Operand& b) { return apply(Fn::Sub, {a, b}); }
inline Expr operator*(const Operand& a, const Operand& b) { return apply(Fn::Mul, {a, b}); }
inline Expr operator/(const Operand& a, const Operand& b) { return apply(Fn::Div, {a, b}); }
inline Expr operator%(const Operand& a, const Operand& b) { return apply(Fn::Rem, {a, b}); }
inline Expr operator&(const Operand& a, const Operand& b) { return apply(Fn::And, {a, b}); }
inline Expr operator|(const Operand& a, const Operand& b) { return apply(Fn::Or, {a, b}); }
inline Expr operator^(const Operand& a, const Operand& b) { return apply(Fn::Xor, {a, b}); }
inline Expr operator<<(const Expr& a, const Operand& b) { return apply(Fn::ShiftLeft, {a, b}); }
inline Expr operator>>(const Expr& a, const Operand& b) { return apply(Fn::ShiftRight, {a, b}); }
inline Expr operator<(const Operand& a, const Operand& b) { return apply(Fn::Lt, {a, b}); }
inline Expr operator>(const Operand& a, const Operand& b) { return apply(Fn::Lt, {b, a}); }
inline Expr operator<=(const Operand& a, const Operand& b) { return apply(Fn::Le, {a, b}); }
inline Expr operator>=(const Operand& a, const Operand& b) { return apply(Fn::Le, {b, a}); }
inline Expr equal(const Operand& a, const Operand& b) { return apply(Fn::Eq, {a, b}); }
inline Expr larger(const Operand& a, const Operand& b) { return apply(Fn::Max, {a, b}); }
inline Expr smaller(const Operand& a, const Operand& b) { return apply(Fn::Min, {a, b}); }
inline Expr magnitude(const Expr& a) { return apply(Fn::Abs, {a}); }
inline Expr root(const Expr& a) { return apply(Fn::Sqrt, {a}); }
inline Expr is_nan(const Expr& a) { return apply(Fn::Ne, {a, a}); }
inline Expr where(const Expr& condition, const Operand& a, const Operand& b) {
  return apply(Fn::Select, {condition, a, b});
}
Expr is_finite(const Expr& a);
/// With dimensions of size 1 in front, up to the rank.
Expr with_rank(const Expr& x, int64_t rank);
/// The type in which elements are computed: 16-bit floats as float32, truth values as bytes.
DType computed_as(DType dtype);

/// One after the other along a dimension.
Expr joined(const Exprs& parts, int64_t dim);

/// counted_loop() and loop_while() of ops/control.hpp.
Exprs repeat(Size trips, const Exprs& state,
             const std::function<Exprs(const Expr& counter, const Exprs& state)>& trip);
Exprs repeat_while(const Exprs& state, const std::function<Expr(const Exprs&)>& goes_on,
                   const std::function<Exprs(const Exprs&)>& trip);

}  // namespace anygpu
