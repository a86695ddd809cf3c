#include "ir/symbols.hpp"

#include "base/archive.hpp"
#include "base/lists.hpp"

namespace anygpu {
namespace {

constexpr int64_t kLongestStride = 3;

using Quotient = std::pair<Polynomial, Polynomial>;

int64_t example_of(Size size, size_t number) {
  return size.is_plain() ? size.hint() : size.formula()->examples[number];
}

/// A divisor is 0 only where there is nothing to count.
int64_t divide(int64_t dividend, int64_t divisor) {
  return floor_div(dividend, std::max<int64_t>(divisor, 1));
}

}  // namespace

Size Symbols::add(const Ints& examples, std::optional<int64_t> least) {
  return add(examples, Symbol{least});
}

Size Symbols::add(const Ints& examples, const Symbol& symbol) {
  examples_.resize(examples.size());
  for (size_t i = 0; i < examples.size(); ++i) examples_[i].push_back(examples[i]);
  symbols_.push_back(symbol);
  least_.push_back(symbol.least.value_or(0));
  return size_of(Polynomial(1, {static_cast<int>(symbols_.size()) - 1}));
}

void Symbols::assume_non_negative(Size size) {
  if (!size.is_plain()) non_negative_.insert(size.formula()->number);
}

void Symbols::assume_zero(Size size) {
  if (!size.is_plain()) zero_.insert(size.formula()->number);
}

bool Symbols::is_surely_non_negative(const Polynomial& polynomial) const {
  const Polynomial from_zero = polynomial.shifted(least_);
  return std::ranges::all_of(from_zero.terms(), [&](const auto& term) {
    return term.second > 0 && std::ranges::all_of(term.first, [&](int one) {
             return symbols_[one].least.has_value();
           });
  });
}

Size Symbols::size_of(const Polynomial& polynomial) {
  if (polynomial.is_constant()) return polynomial.constant();
  const Formula*& formula = by_polynomial_[polynomial];
  if (formula == nullptr) {
    formula = &formulas_.emplace_back(
        Formula{this, static_cast<int>(formulas_.size()), polynomial,
                mapped(examples_, [&](const Ints& values) { return polynomial.evaluate(values); }),
                is_surely_non_negative(polynomial)});
  }
  return Size(*formula);
}

Size Symbols::quotient(Size dividend, Size positive) {
  // No symbol is negative.
  Size lent = 0;
  if (!is_surely_ordered(0, dividend)) {
    ensure(positive >= 1, "a divisor is positive");
    const Signed parts = by_sign(dividend);
    lent = parts.losses + std::max<int64_t>(-parts.offset.hint(), 0);
  }
  const Size made = new_quotient(dividend + lent * positive, positive) - lent;
  if (!positive.is_plain() || positive > kLongestStride || examples_.size() < 2) return made;
  // The size of a convolution's result is also given, and both should be known as one.
  for (int number = 0; number < std::ssize(symbols_); ++number) {
    if (!symbols_[number].least || symbols_[number].divisor != 0) continue;
    const Size given = size_of(Polynomial(1, {number}));
    const int64_t apart = made.hint() - given.hint();
    if (std::abs(apart) <= 1 && made == given + apart) return given + apart;
  }
  return made;
}

Size Symbols::new_quotient(Size dividend, Size positive) {
  for (int number = 0; number < std::ssize(symbols_); ++number) {
    const Symbol& known = symbols_[number];
    if (std::is_eq(compare(known.dividend, dividend)) &&
        std::is_eq(compare(known.divisor, positive)))
      return size_of(Polynomial(1, {number}));
  }
  const Ints values = mapped(sequence(std::ssize(examples_)), [&](int64_t i) {
    return divide(example_of(dividend, i), example_of(positive, i));
  });
  int64_t least = 0;
  while (least < 2 && is_surely_ordered((least + 1) * positive, dividend)) ++least;
  return add(values, Symbol{least, dividend, positive});
}

std::string Symbols::save(size_t given) const {
  const auto polynomials = [&](const std::set<int>& numbers) {
    return mapped(numbers, [&](int number) { return formulas_[number].polynomial; });
  };
  const auto quotients = mapped(sublist(symbols_, given), [](const Symbol& symbol) {
    return Quotient{polynomial_of(symbol.dividend), polynomial_of(symbol.divisor)};
  });
  return archived(quotients, polynomials(non_negative_), polynomials(zero_), least_, examples_);
}

void Symbols::restore(std::string_view bytes) {
  archive::Reader<> reader{{}, bytes};
  for (const auto& [dividend, divisor] : reader.read<std::vector<Quotient>>())
    new_quotient(size_of(dividend), size_of(divisor));
  for (const auto& one : reader.read<std::vector<Polynomial>>()) assume_non_negative(size_of(one));
  for (const auto& one : reader.read<std::vector<Polynomial>>()) assume_zero(size_of(one));
}

std::string Symbols::conditions() const {
  const auto lines = [&](const std::set<int>& numbers, std::string_view relation) {
    return join(numbers, "",
                [&](int one) { return text("{} {} 0\n", Size(formulas_[one]), relation); });
  };
  return lines(zero_, "==") + lines(non_negative_, ">=");
}

Binding::Binding(const Symbols& symbols, const Ints& values) : symbols_(&symbols) {
  auto given = values.begin();
  for (const Symbols::Symbol& symbol : symbols.symbols_) {
    const bool is_given = symbol.divisor.is_plain() && symbol.divisor == 0;
    values_.push_back(is_given ? *given++
                               : divide((*this)(symbol.dividend), (*this)(symbol.divisor)));
  }
}

bool Binding::meets_conditions() const {
  for (size_t i = 0; i < values_.size(); ++i) {
    if (values_[i] < symbols_->symbols_[i].least.value_or(INT64_MIN)) return false;
  }
  const auto value = [&](int number) { return (*this)(Size(symbols_->formulas_[number])); };
  return std::ranges::all_of(symbols_->zero_, [&](int one) { return value(one) == 0; }) &&
         std::ranges::all_of(symbols_->non_negative_, [&](int one) { return value(one) >= 0; });
}

int64_t Binding::operator()(Size size) const {
  if (size.is_plain()) return size.hint();
  known_.resize(symbols_->formulas_.size());
  std::optional<int64_t>& known = known_[size.formula()->number];
  if (!known) known = size.formula()->polynomial.evaluate(values_);
  return *known;
}

Shape Binding::operator()(Shape shape) const {
  for (Size& size : shape) size = (*this)(size);
  return shape;
}

}  // namespace anygpu
