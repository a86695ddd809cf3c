#include "ir/size.hpp"

#include "base/text.hpp"
#include "ir/symbols.hpp"

namespace anygpu {
namespace {

Symbols& owner_of(Size a, Size b) { return *(a.is_plain() ? b : a).formula()->owner; }

/// Computes each result once. `operation` is a letter of the caller's own, in upper case.
std::optional<Size> remembered(char operation, Size a, Size b, const auto& compute) {
  const Size other = a.is_plain() ? a : b;
  const std::tuple key(static_cast<char>(a.is_plain() ? operation + 'a' - 'A' : operation),
                       other.is_plain() ? -1 : other.formula()->number, other.hint());
  auto& results = (a.is_plain() ? b : a).formula()->results;
  if (const auto found = results.find(key); found != results.end()) return found->second;
  return results[key] = compute(owner_of(a, b), polynomial_of(a), polynomial_of(b));
}

}  // namespace

Polynomial polynomial_of(Size size) {
  return size.is_plain() ? Polynomial(size.hint()) : size.formula()->polynomial;
}

Size::Size(const Formula& formula)
    : value_(formula.examples[formula.owner->largest_example()]), formula_(&formula) {}

int64_t Size::pin() const {
  const int64_t newest = formula_->examples.back();
  formula_->owner->assume_zero(*this - newest);
  return newest;
}

int64_t Size::content() const { return formula_->polynomial.content(); }

namespace symbolic {

Size add(Size a, Size b) {
  return *remembered('A', a, b, [](Symbols& all, const Polynomial& x, const Polynomial& y) {
    return all.size_of(x + y);
  });
}

Size multiply(Size a, Size b) {
  return *remembered('M', a, b, [](Symbols& all, const Polynomial& x, const Polynomial& y) {
    return all.size_of(x * y);
  });
}

std::optional<Size> exact_div(Size a, Size b) {
  return remembered('E', a, b, [](Symbols& all, const Polynomial& x, const Polynomial& y) {
    const auto [quotient, remainder] = x.divided_by(y);
    return remainder.terms().empty() ? std::optional(all.size_of(quotient)) : std::nullopt;
  });
}

std::optional<Size> sure_floor_div(Size a, Size positive) {
  const auto compute = [&](Symbols& all, const Polynomial& x,
                           const Polynomial& y) -> std::optional<Size> {
    const auto [quotient, remainder] = x.divided_by(y);
    const Size whole = all.size_of(quotient);
    const Size rest = all.size_of(remainder);
    if (rest == 0) return whole;
    if (rest.is_plain() && positive.is_plain()) return whole + anygpu::floor_div(rest, positive);
    for (const int64_t more : {0, -1}) {
      // Where the divisor is 0 nothing is divided, so it may be taken for at least 1.
      const Size left = rest - more * positive;
      if ((is_surely_ordered(0, left) || std::is_eq(compare(left, positive - 1))) &&
          is_surely_ordered(left + 1, positive))
        return whole + more;
    }
    return std::nullopt;
  };
  return remembered('S', a, positive, compute);
}

Size floor_div(Size a, Size positive) {
  if (const std::optional<Size> sure = symbolic::sure_floor_div(a, positive)) return *sure;
  const auto compute = [&](Symbols& all, const Polynomial& /*x*/, const Polynomial& /*y*/) {
    // (8n + 5) / 16 is n / 2.
    const int64_t offset = polynomial_of(a).constant();
    const int64_t common = std::gcd((a - offset).divisor(), positive.divisor());
    return all.quotient((a - offset) / common + anygpu::floor_div(offset, common),
                        positive / common);
  };
  return *remembered('F', a, positive, compute);
}

Size gcd(Size a, Size b) {
  if (a.divisor() == 0 || b.divisor() == 0) return a + b;
  return *remembered('G', a, b, [&](Symbols& all, const Polynomial& x, const Polynomial& y) {
    const int64_t common = std::gcd(x.content(), y.content());
    // Each without its symbols' common product, which leaves such as n + 1.
    const auto core = [&](Size size, const Polynomial& whole) {
      return size / all.size_of(Polynomial(whole.content(), common_symbols(whole, whole)));
    };
    const Size p = core(a, x);
    const Size q = core(b, y);
    const Size shared = all.size_of(Polynomial(common, common_symbols(x, y)));
    if (surely_divides(p, q) && is_surely_ordered(0, p)) return shared * p;
    return surely_divides(q, p) && is_surely_ordered(0, q) ? shared * q : shared;
  });
}

bool is_surely_non_negative(Size a) {
  return a.is_plain() ? a.hint() >= 0 : a.formula()->is_surely_non_negative;
}

bool is_non_negative(Size a) {
  if (is_surely_non_negative(a)) return true;
  if (is_surely_non_negative(-1 - a)) return false;
  const bool holds = a.formula()->examples.back() >= 0;
  a.formula()->owner->assume_non_negative(holds ? a : -1 - a);
  return holds;
}

bool are_equal(Size a, Size b) {
  // A count of blocks is 1 in all examples by chance, and code asks for 0 and 1 only to save work.
  const auto is_trivial = [](Size size) { return size.is_plain() && (size.hint() | 1) == 1; };
  if (is_trivial(a) || is_trivial(b)) return false;
  const Size apart = a - b;
  if (apart.is_plain()) return apart.hint() == 0;
  if (std::ranges::any_of(apart.formula()->examples, [](int64_t value) { return value != 0; }))
    return false;
  apart.formula()->owner->assume_zero(apart);
  return true;
}

int number_of(Size a) { return a.is_plain() ? -1 : a.formula()->number; }

}  // namespace symbolic

Signed by_sign(Size size) {
  const Polynomial whole = polynomial_of(size);
  Signed parts{0, 0, whole.constant()};
  for (const auto& [symbols, coefficient] : whole.terms()) {
    if (symbols.empty()) continue;
    (coefficient > 0 ? parts.gains : parts.losses) +=
        size.formula()->owner->size_of(Polynomial(std::abs(coefficient), symbols));
  }
  return parts;
}

std::string show(Size size) {
  if (size.is_plain()) return std::to_string(size.hint());
  const Polynomial::Terms& terms = size.formula()->polynomial.terms();
  const std::string sum =
      join(std::vector(terms.rbegin(), terms.rend()), " + ", [](const auto& term) {
        const std::string symbols = join(term.first, "*", [](int one) { return text("s{}", one); });
        if (symbols.empty() || term.second == 1)
          return symbols.empty() ? text("{}", term.second) : symbols;
        return text("{}*{}", term.second, symbols);
      });
  return terms.size() > 1 ? text("({})", sum) : sum;
}

}  // namespace anygpu
