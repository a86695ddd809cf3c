#pragma once

#include "ir/form.hpp"
#include "ir/symbols.hpp"

namespace anygpu {

/// Guesses how the numbers of one form follow from a few symbols, by comparing examples of it. A
/// wrong guess costs only time: each new list of numbers is checked against all formulas.
class Fit {
 public:
  /// The newest example comes last.
  Fit(const std::vector<Ints>& examples, const std::vector<Role>& roles);

  Symbols& symbols() { return symbols_; }
  /// One for each of the form's numbers.
  const Shape& formulas() const { return formulas_; }

  /// The values that give just these numbers, if there are any and they meet the conditions.
  std::optional<Binding> bind(const Ints& numbers) const;
  /// Likewise for the first of the numbers, if the values can be read from those: all the numbers.
  /// A later one that seldom changes, such as a decoder's "is done", is taken to be as usual.
  std::optional<Ints> complete(const Ints& first) const;

 private:
  class Finder;

  /// Where a symbol's value is read: it is (numbers[position] - offset) / scale.
  struct Source {
    size_t position = 0;
    int64_t scale = 1;
    int64_t offset = 0;
    std::optional<int64_t> usual = std::nullopt;  ///< The number there in most examples.
  };

  Symbols symbols_;
  std::vector<Source> sources_;
  Shape formulas_;
};

}  // namespace anygpu
