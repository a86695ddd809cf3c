#pragma once

#include <map>
#include <span>

#include "base/numbers.hpp"

namespace anygpu {

/// The symbols of a product, ascending and with repeats.
using Monomial = std::vector<int>;

/// With whole coefficients, none of them zero.
class Polynomial {
 public:
  struct ByDegree {
    bool operator()(const Monomial& a, const Monomial& b) const {
      return a.size() != b.size() ? a.size() < b.size() : a < b;
    }
  };
  using Terms = std::map<Monomial, int64_t, ByDegree>;

  explicit Polynomial(int64_t coefficient = 0, const Monomial& symbols = {}) {
    add(symbols, coefficient);
  }

  const Terms& terms() const { return terms_; }
  bool is_constant() const { return terms_.empty() || terms_.rbegin()->first.empty(); }
  int64_t constant() const;
  /// The greatest common divisor of the coefficients.
  int64_t content() const;
  int64_t evaluate(std::span<const int64_t> symbols) const;
  /// With `symbol + by[symbol]` for each symbol.
  Polynomial shifted(std::span<const int64_t> by) const;

  Polynomial operator+(const Polynomial& other) const;
  Polynomial operator*(const Polynomial& other) const;
  /// The quotient, and as the remainder the terms that the divisor's leading one does not divide.
  std::pair<Polynomial, Polynomial> divided_by(const Polynomial& divisor) const;

  auto operator<=>(const Polynomial&) const = default;
  static auto fields(auto& self) { return std::tie(self.terms_); }

 private:
  void add(const Monomial& symbols, int64_t coefficient);

  Terms terms_;
};

/// The symbols that all terms of both have.
Monomial common_symbols(const Polynomial& a, const Polynomial& b);

}  // namespace anygpu
