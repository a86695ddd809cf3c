#pragma once

#include <compare>
#include <concepts>
#include <functional>
#include <optional>
#include <string>
#include <tuple>

#include "base/numbers.hpp"
#include "base/text.hpp"

namespace anygpu {

struct Formula;

/// An extent, a stride or an offset. It is a plain number, or a polynomial in symbols that get
/// their values when a plan is run; see Symbols. Code that treats it as an integer is right for
/// both:
///
/// - Arithmetic makes formulas.
/// - An order that the formulas do not prove is taken from the newest example, and becomes a
///   condition of the plan. So does the value itself, if it is converted to an integer.
/// - Sizes are equal if they are in every example, which becomes a condition too. Sizes that are
///   not may still coincide later, so inequality must never be what makes code right.
///
/// Each condition narrows the shapes that a plan serves. So an optimisation asks what is *surely*
/// true, and a choice that bears only on speed goes by the hint().
class Size {
 public:
  constexpr Size(int64_t value = 0) : value_(value) {}  // NOLINT(google-explicit-constructor)
  explicit Size(const Formula& formula);

  operator int64_t() const {  // NOLINT(google-explicit-constructor)
    return is_plain() ? value_ : pin();
  }

  bool is_plain() const { return formula_ == nullptr; }
  const Formula* formula() const { return formula_; }
  /// Its value in the largest example.
  int64_t hint() const { return value_; }
  /// The greatest number that surely divides it; 0 for zero.
  int64_t divisor() const { return is_plain() ? std::abs(value_) : content(); }

  Size& operator+=(Size other);
  Size& operator-=(Size other);
  Size& operator*=(Size other);
  Size& operator/=(Size other);

  /// Only plain sizes are archived so.
  static auto fields(auto& self) { return std::tie(self.value_); }

 private:
  int64_t pin() const;
  int64_t content() const;

  int64_t value_;
  const Formula* formula_ = nullptr;
};

/// What the operators below do where an operand is not plain.
namespace symbolic {
Size add(Size a, Size b);
Size multiply(Size a, Size b);
Size floor_div(Size a, Size positive);
std::optional<Size> sure_floor_div(Size a, Size positive);
std::optional<Size> exact_div(Size a, Size b);
Size gcd(Size a, Size b);
bool is_surely_non_negative(Size a);
bool is_non_negative(Size a);
bool are_equal(Size a, Size b);
int number_of(Size a);
}  // namespace symbolic

template <class Value>
concept Whole = std::integral<Value> || std::same_as<Value, Size>;
template <class A, class B>
concept WithSize = Whole<A> && Whole<B> && !(std::integral<A> && std::integral<B>);

constexpr Size as_size(Size size) { return size; }
constexpr Size as_size(std::integral auto number) { return static_cast<int64_t>(number); }

/// Applies one of two functions, as both operands are plain or not.
template <class Result>
Result by_kind(Whole auto a, Whole auto b, auto on_numbers, auto on_sizes) {
  const Size x = as_size(a);
  const Size y = as_size(b);
  if (x.is_plain() && y.is_plain()) return on_numbers(x.hint(), y.hint());
  return on_sizes(x, y);
}

template <class A, WithSize<A> B>
Size operator+(A a, B b) {
  return by_kind<Size>(a, b, std::plus<>(), symbolic::add);
}
template <class A, WithSize<A> B>
Size operator*(A a, B b) {
  return by_kind<Size>(a, b, std::multiplies<>(), symbolic::multiply);
}
inline Size operator-(Size a) { return a * -1; }
template <class A, WithSize<A> B>
Size operator-(A a, B b) {
  return a + -as_size(b);
}
template <class A, WithSize<A> B>
bool operator>=(A a, B b) {
  return by_kind<bool>(a, b, std::greater_equal<>(),
                       [](Size x, Size y) { return symbolic::is_non_negative(x - y); });
}
template <class A, WithSize<A> B>
bool operator<=(A a, B b) {
  return b >= a;
}
template <class A, WithSize<A> B>
bool operator<(A a, B b) {
  return !(a >= b);
}
template <class A, WithSize<A> B>
bool operator>(A a, B b) {
  return !(b >= a);
}
template <class A, WithSize<A> B>
bool operator==(A a, B b) {
  return by_kind<bool>(a, b, std::equal_to<>(), symbolic::are_equal);
}
template <class A, WithSize<A> B>
bool operator!=(A a, B b) {
  return !(a == b);
}
template <class A, WithSize<A> B>
Size floor_div(A a, B positive) {
  return by_kind<Size>(
      a, positive, [](int64_t x, int64_t y) { return floor_div(x, y); }, symbolic::floor_div);
}
template <class A, WithSize<A> B>
Size ceil_div(A a, B positive) {
  return floor_div(as_size(a) + positive - 1, positive);
}
template <class A, WithSize<A> B>
Size round_up(A a, B step) {
  return ceil_div(a, step) * step;
}
/// Towards zero.
template <class A, WithSize<A> B>
Size operator/(A a, B b) {
  return by_kind<Size>(a, b, std::divides<>(), [](Size x, Size y) {
    if (const std::optional<Size> exact = symbolic::exact_div(x, y)) return *exact;
    return (y < 0 ? -1 : 1) * (x < 0 ? -1 : 1) * floor_div(x < 0 ? -x : x, y < 0 ? -y : y);
  });
}
template <class A, WithSize<A> B>
Size operator%(A a, B b) {
  return a - a / b * b;
}

inline Size& Size::operator+=(Size other) { return *this = *this + other; }
inline Size& Size::operator-=(Size other) { return *this = *this - other; }
inline Size& Size::operator*=(Size other) { return *this = *this * other; }
inline Size& Size::operator/=(Size other) { return *this = *this / other; }

// These add no condition.

/// low <= high
inline bool is_surely_ordered(Size low, Size high) {
  return by_kind<bool>(low, high, std::less_equal<>(),
                       [](Size x, Size y) { return symbolic::is_surely_non_negative(y - x); });
}
inline bool surely_divides(Size positive, Size size) {
  return by_kind<bool>(
      size, positive, [](int64_t x, int64_t y) { return x % y == 0; },
      [](Size x, Size y) { return symbolic::exact_div(x, y).has_value(); });
}
/// Nothing if it would take a new symbol.
inline std::optional<Size> sure_floor_div(Size a, Size positive) {
  return by_kind<std::optional<Size>>(
      a, positive, [](int64_t x, int64_t y) { return floor_div(x, y); }, symbolic::sure_floor_div);
}
/// A common divisor, and of plain sizes the greatest.
inline Size common_divisor(Size a, Size b) {
  return by_kind<Size>(a, b, [](int64_t x, int64_t y) { return std::gcd(x, y); }, symbolic::gcd);
}
/// An order of the formulas, which says nothing of their values unless they are plain.
inline std::strong_ordering compare(Size a, Size b) {
  if (a.formula() == b.formula()) return a.hint() <=> b.hint();
  return symbolic::number_of(a) <=> symbolic::number_of(b);
}

/// size = gains - losses + offset, where the first two are never negative and the last is plain.
struct Signed {
  Size gains;
  Size losses;
  Size offset;
};
Signed by_sign(Size size);

/// A formula as "3*s0 + 1".
std::string show(Size size);

using Shape = std::vector<Size>;

inline Size product(const Shape& factors) {
  Size result = 1;
  for (const Size factor : factors) result *= factor;
  return result;
}
inline bool is_plain(const Shape& shape) { return std::ranges::all_of(shape, &Size::is_plain); }
inline Ints hints(const Shape& shape) {
  Ints numbers;
  for (const Size size : shape) numbers.push_back(size.hint());
  return numbers;
}
inline Shape as_shape(const Ints& numbers) { return {numbers.begin(), numbers.end()}; }
inline Ints as_ints(const Shape& shape) { return {shape.begin(), shape.end()}; }

}  // namespace anygpu

template <>
struct fmt::formatter<anygpu::Size> : fmt::formatter<fmt::string_view> {
  auto format(anygpu::Size size, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(anygpu::show(size), context);
  }
};
