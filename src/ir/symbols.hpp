#pragma once

#include <deque>
#include <set>

#include "ir/polynomial.hpp"
#include "ir/size.hpp"

namespace anygpu {

class Symbols;

Polynomial polynomial_of(Size size);

/// A size that is not plain. Equal polynomials of one Symbols have one.
struct Formula {
  Symbols* owner = nullptr;
  int number = 0;
  Polynomial polynomial;
  Ints examples;  ///< Its value in each.
  bool is_surely_non_negative = false;
  /// Results of arithmetic, by the operation and the other operand.
  mutable std::map<std::tuple<char, int, int64_t>, std::optional<Size>> results;
};

/// The symbols of one program, the formulas made of them, and the conditions that compiling it has
/// put on them. Each symbol comes with its values in a few examples, the newest last. Sizes point
/// into it. One thread may compute with them, and after that any may bind them.
class Symbols {
 public:
  /// `largest` is the example that gives hints.
  explicit Symbols(size_t largest = 0) : largest_(largest) {}
  Symbols(const Symbols&) = delete;
  Symbols& operator=(const Symbols&) = delete;

  /// A symbol that is never below `least`, which is not negative. Without one it is just bits.
  Size add(const Ints& examples, std::optional<int64_t> least);
  /// Makes it a condition that the size is not negative, or that it is zero.
  void assume_non_negative(Size size);
  void assume_zero(Size size);

  Size size_of(const Polynomial& polynomial);
  /// A symbol that stands for the rounded-down quotient.
  Size quotient(Size dividend, Size positive);
  size_t largest_example() const { return largest_; }

  /// All that has been added since there were so many symbols, and the examples, as bytes.
  std::string save(size_t given) const;
  /// Takes that up, in Symbols that have the same given ones and no more.
  void restore(std::string_view bytes);
  size_t count() const { return symbols_.size(); }

  /// "s0 - 2 >= 0", one to a line.
  std::string conditions() const;

 private:
  friend class Binding;

  struct Symbol {
    std::optional<int64_t> least;
    Size dividend;  ///< With a divisor that is not 0, it is no given symbol but their quotient.
    Size divisor;
  };

  Size add(const Ints& examples, const Symbol& symbol);
  Size new_quotient(Size dividend, Size positive);
  bool is_surely_non_negative(const Polynomial& polynomial) const;

  size_t largest_;
  std::vector<Symbol> symbols_;
  Ints least_;                  ///< By symbol.
  std::vector<Ints> examples_;  ///< Each by symbol.
  std::deque<Formula> formulas_;
  std::map<Polynomial, const Formula*> by_polynomial_;
  std::set<int> non_negative_;  ///< Formulas, by number.
  std::set<int> zero_;
};

/// A value for each symbol.
class Binding {
 public:
  /// The values are those of the symbols that were added, in that order.
  Binding(const Symbols& symbols, const Ints& values);

  /// Whether what was compiled with the symbols holds for these values.
  bool meets_conditions() const;
  int64_t operator()(Size size) const;
  Shape operator()(Shape shape) const;

 private:
  const Symbols* symbols_;
  Ints values_;
  mutable std::vector<std::optional<int64_t>> known_;  ///< By formula.
};

}  // namespace anygpu
