#include "ir/polynomial.hpp"

#include <utility>

namespace anygpu {

void Polynomial::add(const Monomial& symbols, int64_t coefficient) {
  const int64_t sum = terms_[symbols] += coefficient;
  if (sum == 0) terms_.erase(symbols);
}

int64_t Polynomial::constant() const {
  return terms_.empty() || !terms_.begin()->first.empty() ? 0 : terms_.begin()->second;
}

int64_t Polynomial::content() const {
  int64_t common = 0;
  for (const auto& [symbols, coefficient] : terms_) common = std::gcd(common, coefficient);
  return common;
}

int64_t Polynomial::evaluate(std::span<const int64_t> symbols) const {
  uint64_t sum = 0;  // Sizes that a plan will refuse may overflow on the way.
  for (const auto& [factors, coefficient] : terms_) {
    auto term = static_cast<uint64_t>(coefficient);
    for (const int symbol : factors) term *= static_cast<uint64_t>(symbols[symbol]);
    sum += term;
  }
  return static_cast<int64_t>(sum);
}

Polynomial Polynomial::shifted(std::span<const int64_t> by) const {
  Polynomial sum;
  for (const auto& [factors, coefficient] : terms_) {
    Polynomial term(coefficient);
    for (const int symbol : factors)
      term = term * (Polynomial(1, {symbol}) + Polynomial(by[symbol]));
    sum = sum + term;
  }
  return sum;
}

Polynomial Polynomial::operator+(const Polynomial& other) const {
  Polynomial sum = *this;
  for (const auto& [symbols, coefficient] : other.terms_) sum.add(symbols, coefficient);
  return sum;
}

Polynomial Polynomial::operator*(const Polynomial& other) const {
  Polynomial result;
  for (const auto& [left, a] : terms_) {
    for (const auto& [right, b] : other.terms_) {
      Monomial both;
      std::ranges::merge(left, right, std::back_inserter(both));
      result.add(both, a * b);
    }
  }
  return result;
}

std::pair<Polynomial, Polynomial> Polynomial::divided_by(const Polynomial& divisor) const {
  const auto& [leading, scale] = *divisor.terms_.rbegin();
  Polynomial quotient;
  Polynomial remainder;
  for (Polynomial rest = *this; !rest.terms_.empty();) {
    const auto [symbols, coefficient] = *rest.terms_.rbegin();
    if (coefficient % scale != 0 || !std::ranges::includes(symbols, leading)) {
      remainder.add(symbols, coefficient);
      rest.terms_.erase(symbols);
      continue;
    }
    Monomial left;
    std::ranges::set_difference(symbols, leading, std::back_inserter(left));
    quotient.add(left, coefficient / scale);
    rest = rest + divisor * Polynomial(-coefficient / scale, left);
  }
  return {quotient, remainder};
}

Monomial common_symbols(const Polynomial& a, const Polynomial& b) {
  Monomial common = a.terms().begin()->first;
  for (const Polynomial* one : {&a, &b}) {
    for (const auto& [symbols, coefficient] : one->terms()) {
      const Monomial before = std::exchange(common, {});
      std::ranges::set_intersection(before, symbols, std::back_inserter(common));
    }
  }
  return common;
}

}  // namespace anygpu
