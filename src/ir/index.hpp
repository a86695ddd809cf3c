#pragma once

#include <compare>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ir/types.hpp"

namespace anygpu {

/// Both ends are included.
struct Range {
  Size low = 0;
  Size high = 0;

  /// By the formulas.
  std::strong_ordering operator<=>(const Range& other) const {
    const std::strong_ordering first = compare(low, other.low);
    return std::is_eq(first) ? compare(high, other.high) : first;
  }
  bool operator==(const Range& other) const { return std::is_eq(*this <=> other); }
};

struct Atom;

struct Term {
  std::shared_ptr<const Atom> atom;
  Size factor = 1;
};

/// An integer expression in normal form: a constant plus multiples of atoms, in the order of their
/// last variable. Variables carry ranges, so most divisions and remainders fold away as the
/// expression is built. Its numbers may be symbolic. In a kernel those are variables like any
/// other, and one that is known to be a multiple of four is four times a variable.
class Index {
 public:
  Index(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  Index(Size constant) : constant_(constant) {}         // NOLINT(google-explicit-constructor)
  explicit Index(Term term) : terms_{std::move(term)} {}

  static Index variable(int id, Range range);
  /// A variable that counts from 0 to `extent - 1`.
  static Index axis(int id, Size extent);

  Size constant() const { return constant_; }
  const std::vector<Term>& terms() const { return terms_; }
  bool is_constant() const { return terms_.empty(); }
  Range range() const;
  /// The greatest number known to divide it; 0 for zero.
  int64_t divisor() const;
  bool mentions(int variable) const;
  /// How much it grows with the variable; nothing if that is not a constant.
  std::optional<Size> stride(int variable) const;
  int64_t evaluate(std::span<const int64_t> variables) const;
  /// Whether none of its numbers is symbolic.
  bool is_plain() const;
  /// With the hint for each of them.
  Index hint() const;

  /// `replace` is given each variable's atom.
  Index substitute(const std::function<Index(const Atom&)>& replace) const;
  /// Variable i becomes `values[i]`.
  Index substitute(const std::vector<Index>& values) const;
  Index substitute(int variable, const Index& value) const;

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator*(const Index& a, const Index& b);
  friend std::strong_ordering operator<=>(const Index& a, const Index& b);
  friend bool operator==(const Index& a, const Index& b) { return std::is_eq(a <=> b); }

  static auto fields(auto& self) { return std::tie(self.constant_, self.terms_); }

 private:
  Size constant_ = 0;
  std::vector<Term> terms_;
};

struct Atom {
  enum class Kind : uint8_t { Variable, Quotient, Remainder, Product };
  Kind kind = Kind::Variable;
  int variable = 0;  ///< The variable's id, or the highest id inside.
  Range range;
  Index left;  ///< Not negative where it is divided, unless by a constant power of two.
  Index right;
};

inline Index operator-(const Index& a) { return a * -1; }
inline Index operator-(const Index& a, const Index& b) { return a + -b; }

/// Rounds down. The divisor is positive, and if it is no constant the dividend is not negative.
Index operator/(const Index& a, const Index& b);
Index operator%(const Index& a, const Index& b);

/// The atom's operation on other operands.
Index combine(Atom::Kind kind, const Index& left, const Index& right);

using Coordinates = std::vector<Index>;

/// Variable i as the coordinate along dimension i.
Coordinates axes_of(const Shape& shape);
/// The row-major position of the coordinates, and back.
Index flatten(const Coordinates& coordinates, const Shape& shape);
Coordinates unflatten(const Index& position, const Shape& shape);

std::string show(const Index& index);

}  // namespace anygpu
