#include "ir/index.hpp"

#include <array>
#include <cmath>

#include "base/error.hpp"
#include "base/lists.hpp"

namespace anygpu {
namespace {

using Kind = Atom::Kind;

/// Ranges stop growing here, far beyond any real index, so that their sums cannot overflow.
constexpr int64_t kUnbounded = int64_t{1} << 57;

int64_t bounded_product(int64_t a, int64_t b) {
  const double estimate = static_cast<double>(a) * static_cast<double>(b);
  if (std::abs(estimate) < static_cast<double>(kUnbounded)) return a * b;
  return estimate < 0 ? -kUnbounded : kUnbounded;
}

Range multiply(Range a, Range b) {
  const auto [low, high] =
      std::minmax({bounded_product(a.low, b.low), bounded_product(a.low, b.high),
                   bounded_product(a.high, b.low), bounded_product(a.high, b.high)});
  return {low, high};
}

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.variable != b.variable) return a.variable <=> b.variable;
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.kind == Kind::Variable) return a.range <=> b.range;
  const std::strong_ordering left = a.left <=> b.left;
  return std::is_eq(left) ? a.right <=> b.right : left;
}

int last_variable(const Index& index) {
  return index.is_constant() ? -1 : index.terms().back().atom->variable;
}

Index make_atom(Kind kind, Range range, const Index& left, const Index& right) {
  const int variable = std::max(last_variable(left), last_variable(right));
  return Index(Term{std::make_shared<Atom>(Atom{kind, variable, range, left, right})});
}

/// The atom, if the index is that atom plus a constant.
const Atom* lone_atom(const Index& index, Kind kind) {
  if (index.terms().size() != 1) return nullptr;
  const Term& term = index.terms().front();
  return term.factor == 1 && term.atom->kind == kind && term.atom->right.is_constant()
             ? term.atom.get()
             : nullptr;
}

/// index = step * whole + rest, where the least value of rest lies in [0, step). But run-time sizes
/// give ranges too wide to shift; then the step is a power of two, and rest may be negative.
struct Parts {
  Index whole;
  Index rest;

  bool is_exact(int64_t step) const { return rest.range().low >= 0 && rest.range().high < step; }
};

Parts split(const Index& index, int64_t step) {
  Parts parts{0, index.constant()};
  for (const Term& term : index.terms()) {
    if (term.factor % step == 0) {
      parts.whole = parts.whole + Index(Term{term.atom, term.factor / step});
    } else {
      parts.rest = parts.rest + Index(term);
    }
  }
  const int64_t low = parts.rest.range().low;
  const bool is_far = low < -(int64_t{1} << 24) && step == power_below(step);
  const int64_t carried = floor_div(is_far ? index.constant() : low, step);
  return {parts.whole + carried, parts.rest - carried * step};
}

/// The largest proper factor of `divisor` below which the index cannot carry, or 1. In
/// (4x + y) / 8 with y < 4 it is 4, and y has no say in the quotient.
int64_t carry_free_factor(const Index& index, int64_t divisor) {
  Ints factors = mapped(index.terms(), [](const Term& term) { return std::abs(term.factor); });
  std::sort(factors.rbegin(), factors.rend());
  int64_t common = divisor;
  for (const int64_t factor : factors) {
    common = std::gcd(common, factor);
    if (common == 1 || split(index, common).is_exact(common)) return common;
  }
  return 1;
}

Index quotient(const Index& index, int64_t divisor) {
  const Parts parts = split(index, divisor);
  const auto& [whole, rest] = parts;
  if (parts.is_exact(divisor)) return whole;
  if (const int64_t step = carry_free_factor(rest, divisor); step > 1) {
    return whole + quotient(split(rest, step).whole, divisor / step);
  }
  if (const Atom* inner = lone_atom(rest, Kind::Quotient);
      inner != nullptr && inner->range.low >= 0) {
    const int64_t first = inner->right.constant();
    return whole + quotient(inner->left + rest.constant() * first, first * divisor);
  }
  const Atom* inner = lone_atom(rest, Kind::Remainder);
  if (inner != nullptr && rest.constant() == 0 && inner->right.constant() % divisor == 0) {
    return whole + quotient(inner->left, divisor) % (inner->right.constant() / divisor);
  }
  const Range range{floor_div(rest.range().low, divisor), floor_div(rest.range().high, divisor)};
  return whole + make_atom(Kind::Quotient, range, rest, divisor);
}

Index remainder(const Index& index, int64_t divisor) {
  Index rest = split(index, divisor).rest;
  if (Parts{0, rest}.is_exact(divisor)) return rest;
  if (const int64_t step = carry_free_factor(rest, divisor); step > 1) {
    const Parts parts = split(rest, step);
    return remainder(parts.whole, divisor / step) * step + parts.rest;
  }
  const Atom* inner = lone_atom(rest, Kind::Remainder);
  if (inner != nullptr && inner->right.constant() % divisor == 0) {
    return remainder(inner->left + rest.constant(), divisor);
  }
  return make_atom(Kind::Remainder, {0, divisor - 1}, rest, divisor);
}

bool is_digit(const Term& term) {
  return term.atom->kind == Kind::Remainder && term.atom->right.is_constant();
}

bool has_terms_of(const Index& sum, const Index& wanted) {
  return std::ranges::all_of(wanted.terms(), [&](const Term& needle) {
    return std::ranges::any_of(sum.terms(), [&](const Term& term) {
      return term.factor == needle.factor && std::is_eq(compare(*term.atom, *needle.atom));
    });
  });
}

/// Puts a number's digits together again: x / 8 * 8 + x % 8 is x, and x / 8 % 3 * 8 + x % 8 is
/// x % 24. This is what makes a reshape free.
Index rejoin_digits(const Index& sum) {
  if (sum.terms().size() < 2) return sum;
  for (const Term& digit : sum.terms()) {
    if (!is_digit(digit)) continue;
    const Index& number = digit.atom->left;
    const int64_t base = digit.atom->right.constant();
    const Index above = number / base;
    const auto joined = [&](const Index& upper, const Index& both) -> std::optional<Index> {
      const Index scaled = upper * (base * digit.factor);
      if (scaled.is_constant() || !has_terms_of(sum, scaled)) return std::nullopt;
      Index result = sum - scaled - Index(digit) + both * digit.factor;
      // A number with remainders of its own could be taken apart and joined without end.
      if (result.terms().size() < sum.terms().size()) return rejoin_digits(result);
      return result;
    };
    if (const auto result = joined(above, number)) return *result;
    for (const Term& next : sum.terms()) {
      if (!is_digit(next) || next.factor != base * digit.factor) continue;
      const int64_t count = next.atom->right.constant();
      if (const auto result = joined(above % count, number % (base * count))) return *result;
    }
  }
  return sum;
}

}  // namespace

Index Index::variable(int id, Range range) {
  if (range.low >= range.high) return range.low;
  return Index(Term{std::make_shared<Atom>(Atom{Kind::Variable, id, range, 0, 0})});
}

Index Index::axis(int id, int64_t extent) { return variable(id, {0, extent - 1}); }

Range Index::range() const {
  Range sum{constant_, constant_};
  for (const Term& term : terms_) {
    const Range scaled = multiply(term.atom->range, {term.factor, term.factor});
    sum = {sum.low + scaled.low, sum.high + scaled.high};
  }
  return sum;
}

int64_t Index::divisor() const {
  int64_t common = std::abs(constant_);
  for (const Term& term : terms_) common = std::gcd(common, term.factor);
  return common;
}

bool Index::mentions(int variable) const {
  return std::ranges::any_of(terms_, [&](const Term& term) {
    const Atom& atom = *term.atom;
    if (atom.variable <= variable) return atom.variable == variable;
    return atom.left.mentions(variable) || atom.right.mentions(variable);
  });
}

std::optional<int64_t> Index::stride(int variable) const {
  int64_t found = 0;
  for (const Term& term : terms_) {
    const Atom& atom = *term.atom;
    if (atom.left.mentions(variable) || atom.right.mentions(variable)) return std::nullopt;
    if (atom.variable == variable) found += term.factor;
  }
  return found;
}

int64_t Index::evaluate(std::span<const int64_t> variables) const {
  int64_t sum = constant_;
  for (const auto& [atom, factor] : terms_) {
    if (atom->kind == Kind::Variable) {
      sum += factor * variables[atom->variable];
      continue;
    }
    const int64_t left = atom->left.evaluate(variables);
    const int64_t right = atom->right.evaluate(variables);
    if (atom->kind == Kind::Product) {
      sum += factor * left * right;
    } else {
      const int64_t whole = floor_div(left, right);
      sum += factor * (atom->kind == Kind::Quotient ? whole : left - whole * right);
    }
  }
  return sum;
}

Index Index::substitute(const std::function<Index(const Atom&)>& replace) const {
  Index sum = constant_;
  for (const auto& [atom, factor] : terms_) {
    const Index value =
        atom->kind == Kind::Variable
            ? replace(*atom)
            : combine(atom->kind, atom->left.substitute(replace), atom->right.substitute(replace));
    sum = sum + value * factor;
  }
  return rejoin_digits(sum);
}

Index Index::substitute(const std::vector<Index>& values) const {
  return substitute([&](const Atom& atom) { return values.at(atom.variable); });
}

Index Index::substitute(int variable, const Index& value) const {
  if (!mentions(variable)) return *this;
  return substitute([&](const Atom& atom) {
    return atom.variable == variable ? value : Index::variable(atom.variable, atom.range);
  });
}

Index operator+(const Index& a, const Index& b) {
  Index sum = a.constant_ + b.constant_;
  sum.terms_.reserve(a.terms_.size() + b.terms_.size());
  auto next = b.terms_.begin();
  for (Term term : a.terms_) {
    for (; next != b.terms_.end(); ++next) {
      const std::strong_ordering order = compare(*next->atom, *term.atom);
      if (std::is_gt(order)) break;
      if (std::is_eq(order)) {
        term.factor += next->factor;
      } else {
        sum.terms_.push_back(*next);
      }
    }
    if (term.factor != 0) sum.terms_.push_back(std::move(term));
  }
  sum.terms_.insert(sum.terms_.end(), next, b.terms_.end());
  return sum;
}

Index operator*(const Index& a, const Index& b) {
  if (b.is_constant()) {
    if (b.constant_ == 0) return 0;
    Index scaled = a;
    scaled.constant_ *= b.constant_;
    for (Term& term : scaled.terms_) term.factor *= b.constant_;
    return scaled;
  }
  if (a.is_constant()) return b * a;
  const Index left = a / a.divisor();
  const Index right = b / b.divisor();
  return make_atom(Kind::Product, multiply(left.range(), right.range()), left, right) *
         (a.divisor() * b.divisor());
}

Index operator/(const Index& a, const Index& b) {
  if (b.is_constant()) {
    ensure(b.constant() > 0, "a divisor is positive");
    return b.constant() == 1 ? a : quotient(a, b.constant());
  }
  if (const int64_t step = b.divisor(); step > 1) return a / step / (b / step);
  if (a == 0) return 0;
  return make_atom(Kind::Quotient, {0, std::max<int64_t>(a.range().high, 1)}, a, b);
}

Index operator%(const Index& a, const Index& b) {
  if (b.is_constant()) {
    ensure(b.constant() > 0, "a divisor is positive");
    return remainder(a, b.constant());
  }
  if (const int64_t step = b.divisor(); step > 1) return a / step % (b / step) * step + a % step;
  if (a == 0) return 0;
  return make_atom(Kind::Remainder, {0, b.range().high - 1}, a, b);
}

std::strong_ordering operator<=>(const Index& a, const Index& b) {
  if (a.terms_.size() != b.terms_.size()) return a.terms_.size() <=> b.terms_.size();
  for (size_t i = 0; i < a.terms_.size(); ++i) {
    const std::strong_ordering order = compare(*a.terms_[i].atom, *b.terms_[i].atom);
    if (std::is_neq(order)) return order;
    if (a.terms_[i].factor != b.terms_[i].factor) return a.terms_[i].factor <=> b.terms_[i].factor;
  }
  return a.constant_ <=> b.constant_;
}

Index combine(Kind kind, const Index& left, const Index& right) {
  if (kind == Kind::Product) return left * right;
  return kind == Kind::Quotient ? left / right : left % right;
}

Coordinates axes_of(const Shape& shape) {
  Coordinates axes;
  for (int dim = 0; dim < std::ssize(shape); ++dim) axes.push_back(Index::axis(dim, shape[dim]));
  return axes;
}

Index flatten(const Coordinates& coordinates, const Shape& shape) {
  Index position;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    position = position * shape[dim] + coordinates.at(dim);
  }
  return rejoin_digits(position);
}

Coordinates unflatten(const Index& position, const Shape& shape) {
  Coordinates coordinates(shape.size());
  if (product(shape) == 0) return coordinates;
  const Ints strides = strides_of(shape);
  bool outermost = true;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) continue;
    coordinates[dim] = outermost ? position / strides[dim] : position / strides[dim] % shape[dim];
    outermost = false;
  }
  return coordinates;
}

std::string show(const Index& index) {
  const auto operand = [](const Index& inner) {
    const bool bare = inner.is_constant() ||
                      (lone_atom(inner, Kind::Variable) != nullptr && inner.constant() == 0);
    return bare ? show(inner) : text("({})", show(inner));
  };
  std::string shown;
  const auto add = [&](bool negative, const std::string& magnitude) {
    if (shown.empty()) {
      shown = negative ? "-" : "";
    } else {
      shown += negative ? " - " : " + ";
    }
    shown += magnitude;
  };
  for (const auto& [atom, factor] : index.terms()) {
    constexpr std::array signs{"", "/", "%", "*"};
    const std::string base = atom->kind == Kind::Variable
                                 ? text("i{}", atom->variable)
                                 : operand(atom->left) + signs.at(static_cast<size_t>(atom->kind)) +
                                       operand(atom->right);
    add(factor < 0, std::abs(factor) == 1 ? base : text("{}*{}", base, std::abs(factor)));
  }
  if (index.constant() != 0 || shown.empty()) {
    add(index.constant() < 0, text("{}", std::abs(index.constant())));
  }
  return shown;
}

}  // namespace anygpu
