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

Size bounded_product(Size a, Size b) {
  const double estimate = static_cast<double>(a.hint()) * static_cast<double>(b.hint());
  if (std::abs(estimate) < static_cast<double>(kUnbounded) || !a.is_plain() || !b.is_plain())
    return a * b;
  return estimate < 0 ? -kUnbounded : kUnbounded;
}

Range scale(Range a, Size factor) {
  const Range scaled{bounded_product(a.low, factor), bounded_product(a.high, factor)};
  return !is_surely_ordered(factor, 0) && factor >= 0 ? scaled : Range{scaled.high, scaled.low};
}

Range multiply(Range a, Range b) {
  const Range first = scale(a, b.low);
  const Range second = scale(a, b.high);
  return {std::min(first.low, second.low), std::max(first.high, second.high)};
}

Size magnitude(Size size) { return size.hint() < 0 ? -size : size; }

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

/// index = step * whole + rest, where the least value of rest lies in [0, step), or is at least not
/// negative. But a kernel's run-time sizes give ranges too wide to shift; then the step is a power
/// of two, and rest may be negative.
struct Parts {
  Index whole;
  Index rest;

  bool is_exact(Size step) const {
    const Range range = rest.range();
    return is_surely_ordered(0, range.low) && is_surely_ordered(range.high + 1, step);
  }
};

Size carry(Size low, Size constant, Size step) {
  if (low.is_plain() && step.is_plain()) {
    const bool is_far = low < -(int64_t{1} << 24) && step == power_below(step);
    return floor_div(is_far ? constant : low, step);
  }
  if (const std::optional<Size> sure = sure_floor_div(low, step)) return *sure;
  return is_surely_ordered(0, low) ? Size(0) : floor_div(low, step);
}

Parts split(const Index& index, Size step) {
  Parts parts{0, index.constant()};
  for (const Term& term : index.terms()) {
    if (surely_divides(step, term.factor)) {
      parts.whole = parts.whole + Index(Term{term.atom, term.factor / step});
    } else {
      parts.rest = parts.rest + Index(term);
    }
  }
  const Size carried = carry(parts.rest.range().low, index.constant(), step);
  return {parts.whole + carried, parts.rest - carried * step};
}

/// The largest proper factor of `divisor` below which the index cannot carry, or 1. In
/// (4x + y) / 8 with y < 4 it is 4, and y has no say in the quotient.
Size carry_free_factor(const Index& index, Size divisor) {
  Shape factors = mapped(index.terms(), [](const Term& term) { return magnitude(term.factor); });
  std::ranges::sort(factors, std::greater<>(), &Size::hint);
  Size common = divisor;
  for (const Size factor : factors) {
    common = common_divisor(common, factor);
    if (common == 1 || split(index, common).is_exact(common)) return common;
  }
  return 1;
}

Index quotient(const Index& index, Size divisor) {
  const Parts parts = split(index, divisor);
  const auto& [whole, rest] = parts;
  if (parts.is_exact(divisor)) return whole;
  if (rest.is_constant()) return whole + floor_div(rest.constant(), divisor);
  if (const Size step = carry_free_factor(rest, divisor); step != 1) {
    return whole + quotient(split(rest, step).whole, divisor / step);
  }
  if (const Atom* inner = lone_atom(rest, Kind::Quotient);
      inner != nullptr && is_surely_ordered(0, inner->range.low)) {
    const Size first = inner->right.constant();
    return whole + quotient(inner->left + rest.constant() * first, first * divisor);
  }
  const Atom* inner = lone_atom(rest, Kind::Remainder);
  if (inner != nullptr && rest.constant() == 0 &&
      surely_divides(divisor, inner->right.constant())) {
    return whole + quotient(inner->left, divisor) % (inner->right.constant() / divisor);
  }
  const Range range{carry(rest.range().low, rest.range().low, divisor),
                    floor_div(rest.range().high, divisor)};
  return whole + make_atom(Kind::Quotient, range, rest, divisor);
}

Index remainder(const Index& index, Size divisor) {
  Index rest = split(index, divisor).rest;
  if (Parts{0, rest}.is_exact(divisor)) return rest;
  if (rest.is_constant()) return rest - floor_div(rest.constant(), divisor) * divisor;
  if (const Size step = carry_free_factor(rest, divisor); step != 1) {
    const Parts parts = split(rest, step);
    return remainder(parts.whole, divisor / step) * step + parts.rest;
  }
  const Atom* inner = lone_atom(rest, Kind::Remainder);
  if (inner != nullptr && surely_divides(divisor, inner->right.constant())) {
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
    const Size base = digit.atom->right.constant();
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
      const Size count = next.atom->right.constant();
      if (const auto result = joined(above % count, number % (base * count))) return *result;
    }
  }
  return sum;
}

}  // namespace

Index Index::variable(int id, Range range) {
  if (is_surely_ordered(range.high, range.low)) return range.low;
  return Index(Term{std::make_shared<Atom>(Atom{Kind::Variable, id, range, 0, 0})});
}

Index Index::axis(int id, Size extent) { return variable(id, {0, extent - 1}); }

Range Index::range() const {
  Range sum{constant_, constant_};
  for (const Term& term : terms_) {
    const Range scaled = scale(term.atom->range, term.factor);
    sum = {sum.low + scaled.low, sum.high + scaled.high};
  }
  return sum;
}

int64_t Index::divisor() const {
  int64_t common = constant_.divisor();
  for (const Term& term : terms_) common = std::gcd(common, term.factor.divisor());
  return common;
}

bool Index::mentions(int variable) const {
  return std::ranges::any_of(terms_, [&](const Term& term) {
    const Atom& atom = *term.atom;
    if (atom.variable <= variable) return atom.variable == variable;
    return atom.left.mentions(variable) || atom.right.mentions(variable);
  });
}

bool Index::is_plain() const {
  return constant_.is_plain() && std::ranges::all_of(terms_, [](const Term& term) {
           const Atom& atom = *term.atom;
           return term.factor.is_plain() && atom.range.low.is_plain() &&
                  atom.range.high.is_plain() && atom.left.is_plain() && atom.right.is_plain();
         });
}

Index Index::hint() const {
  if (is_plain()) return *this;
  Index sum = constant_.hint();
  for (const auto& [atom, factor] : terms_) {
    const Index base =
        atom->kind == Kind::Variable
            ? variable(atom->variable, {atom->range.low.hint(), atom->range.high.hint()})
            : combine(atom->kind, atom->left.hint(), atom->right.hint());
    sum = sum + base * factor.hint();
  }
  return sum;
}

std::optional<Size> Index::stride(int variable) const {
  Size found = 0;
  for (const Term& term : terms_) {
    const Atom& atom = *term.atom;
    if (atom.left.mentions(variable) || atom.right.mentions(variable)) return std::nullopt;
    if (atom.variable == variable) found += term.factor;
  }
  return found;
}

int64_t Index::evaluate(std::span<const int64_t> variables) const {
  int64_t sum = constant_;
  for (const auto& [atom, size] : terms_) {
    const int64_t factor = size;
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
    ensure(b.constant().hint() > 0, "a divisor is positive");
    return b.constant() == 1 ? a : quotient(a, b.constant());
  }
  if (const int64_t step = b.divisor(); step > 1) return a / step / (b / step);
  if (a == 0) return 0;
  return make_atom(Kind::Quotient, {0, std::max<Size>(a.range().high, 1)}, a, b);
}

Index operator%(const Index& a, const Index& b) {
  if (b.is_constant()) {
    ensure(b.constant().hint() > 0, "a divisor is positive");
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
    const std::strong_ordering by_factor = compare(a.terms_[i].factor, b.terms_[i].factor);
    if (std::is_neq(by_factor)) return by_factor;
  }
  return compare(a.constant_, b.constant_);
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
  const Shape strides = strides_of(shape);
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
  const auto add = [&](bool negative, const std::string& amount) {
    if (shown.empty()) {
      shown = negative ? "-" : "";
    } else {
      shown += negative ? " - " : " + ";
    }
    shown += amount;
  };
  for (const auto& [atom, factor] : index.terms()) {
    constexpr std::array signs{"", "/", "%", "*"};
    const std::string base = atom->kind == Kind::Variable
                                 ? text("i{}", atom->variable)
                                 : operand(atom->left) + signs.at(static_cast<size_t>(atom->kind)) +
                                       operand(atom->right);
    add(factor.hint() < 0, magnitude(factor) == 1 ? base : text("{}*{}", base, magnitude(factor)));
  }
  if (index.constant() != 0 || shown.empty()) {
    add(index.constant().hint() < 0, text("{}", magnitude(index.constant())));
  }
  return shown;
}

}  // namespace anygpu
