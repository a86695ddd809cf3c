#include "ir/fit.hpp"

#include <bit>
#include <cmath>

namespace anygpu {
namespace {

/// One number's values in all examples.
using Column = Ints;

constexpr int kHighestDegree = 5;
constexpr int64_t kVectorWidth = 4;
/// Tiles and splits are chosen for the largest example. They stay good for so many times its
/// extents, and below this extent they matter little.
constexpr int64_t kMostGrowth = 8;
constexpr int64_t kSmallExtent = 256;
/// Of all the layers of a network together.
constexpr int64_t kLongestStride = 64;
constexpr int64_t kSmallestRounded = 8;
/// So seldom a formula for a rounded extent may fit all examples by chance.
constexpr double kLeastOdds = 200;
/// Makes a number positive whose sign changes.
constexpr int64_t kShift = int64_t{1} << 20;

bool is_constant(const Column& column) {
  return std::ranges::all_of(column, [&](int64_t value) { return value == column[0]; });
}

std::optional<int64_t> majority_of(const Column& column) {
  for (const int64_t value : column) {
    if (2 * std::ranges::count(column, value) > std::ssize(column)) return value;
  }
  return std::nullopt;
}

int64_t gcd_of(const Column& column) {
  return std::accumulate(column.begin(), column.end(), int64_t{0}, std::gcd<int64_t, int64_t>);
}

Column scaled_down(const Column& column, int64_t scale, int64_t offset = 0) {
  return mapped(column, [&](int64_t value) { return (value - offset) / scale; });
}

/// Whether one extent is about a power of two times the other, and not by one formula: what strides
/// leave of sizes that they do not divide.
bool are_rounded_alike(const Column& large, const Column& small) {
  const auto near = static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(3 * large[0] / (2 * small[0] + 1))));
  const auto [least, most] = std::ranges::minmax_element(small);
  // Among very small numbers any two are near.
  if (near < 2 || near > kLongestStride || *most < kSmallestRounded) return false;
  const auto rests = [&](int64_t times) {
    return mapped(sequence(std::ssize(large)),
                  [&](int64_t i) { return large[i] - times * small[i]; });
  };
  const int64_t slope =
      (large[most - small.begin()] - large[least - small.begin()]) / (*most - *least);
  return !is_constant(rests(slope)) &&
         std::ranges::all_of(rests(near), [&](int64_t rest) { return std::abs(rest) < 2 * near; });
}

int64_t reach_of(int64_t extent) { return std::max(kMostGrowth * extent, kSmallExtent); }

/// Of those that reach the newest. A plan for wide matrices would be slow on tall ones.
size_t largest_of(const std::vector<Ints>& examples, const std::vector<Role>& roles) {
  const auto total = [&](const Ints& numbers) {
    double sum = 0;
    for (size_t i = 0; i < roles.size(); ++i) {
      if (roles[i] != Role::Extent) continue;
      if (examples.back()[i] > reach_of(numbers[i])) return -1.0;
      sum += static_cast<double>(numbers[i]);
    }
    return sum;
  };
  return std::ranges::max_element(examples, {}, total) - examples.begin();
}

}  // namespace

class Fit::Finder {
 public:
  /// `extents` are all columns of that role.
  Finder(Fit& fit, std::vector<Column> extents) : fit_(fit), extents_(std::move(extents)) {}

  Size formula_for(const Column& column, Role role, size_t position) {
    if (role == Role::Bits) {
      fit_.sources_.push_back({position});
      return fit_.symbols_.add(column, std::nullopt);
    }
    std::optional<Size> found = as_product(column, 0, kHighestDegree);
    // Among a network's many rounded sizes, some are exact multiples by chance.
    if (role == Role::Extent && is_rounded(column)) {
      if (found && may_be_chance(*found)) found.reset();
      return known_.emplace_back(found ? *found : new_symbol(column, role, position, 1));
    }
    // The last place along a dimension.
    if (const auto next = found || role == Role::Extent
                              ? std::nullopt
                              : as_product(scaled_down(column, 1, -1), 0, kHighestDegree))
      found = *next - 1;
    if (!found) found = as_line(column, role);
    if (!found) {
      const int64_t scale =
          role == Role::Extent ? scale_of(column) : std::gcd(gcd_of(column), kVectorWidth);
      found = new_symbol(column, role, position, scale);
    }
    known_.push_back(*found);
    return *found;
  }

 private:
  static const Column& column_of(Size size) { return size.formula()->examples; }

  bool is_rounded(const Column& extent) const {
    return std::ranges::any_of(extents_, [&](const Column& other) {
      return are_rounded_alike(extent, other) || are_rounded_alike(other, extent);
    });
  }

  static bool may_be_chance(Size multiple) {
    const Polynomial::Terms& terms = multiple.formula()->polynomial.terms();
    return terms.rbegin()->first.size() == 1 &&
           std::pow(multiple.divisor(), column_of(multiple).size()) < kLeastOdds;
  }

  /// A constant times some of the factors from `first` on.
  std::optional<Size> as_product(const Column& column, size_t first, int degree) const {
    if (is_constant(column)) return column[0];
    for (size_t number = first; number < factors_.size() && degree > 0; ++number) {
      const Column& by = column_of(factors_[number]);
      Column rest;
      for (size_t i = 0; i < by.size() && by[i] != 0 && column[i] % by[i] == 0; ++i)
        rest.push_back(column[i] / by[i]);
      if (rest.size() < by.size()) continue;
      if (const auto more = as_product(rest, number, degree - 1)) return *more * factors_[number];
    }
    return std::nullopt;
  }

  /// slope * x + offset, with the least offset. An extent is taken only for a multiple of a size
  /// that is a little longer.
  std::optional<Size> as_line(const Column& column, Role role) {
    std::optional<Size> best;
    int64_t least = INT64_MAX;
    for (const Size x : concat(factors_, known_)) {
      const Column& by = column_of(x);
      const size_t other =
          std::ranges::find_if(by, [&](int64_t v) { return v != by[0]; }) - by.begin();
      const int64_t slope = (column[other] - column[0]) / (by[other] - by[0]);
      if (slope == 0 || std::abs(slope) > INT32_MAX) continue;
      const int64_t offset = column[0] - slope * by[0];
      const auto lies_on = [&](int64_t i) { return column[i] == slope * by[i] + offset; };
      if (std::abs(offset) >= least || !std::ranges::all_of(sequence(std::ssize(by)), lies_on))
        continue;
      const Size line = slope * x + offset;
      if (role == Role::Extent && (!is_surely_ordered(0, line) || offset % slope != 0)) continue;
      best = line;
      least = std::abs(offset);
    }
    if (best && role == Role::Extent) factors_.push_back(*best / best->divisor());
    return best;
  }

  /// An extent is a multiple of what it shares with those that are proportional to it.
  int64_t scale_of(const Column& extent) const {
    const Column direction = scaled_down(extent, gcd_of(extent));
    int64_t shared = 0;
    for (const Column& other : extents_) {
      if (scaled_down(other, gcd_of(other)) == direction) shared = std::gcd(shared, gcd_of(other));
    }
    return gcd_of(extent) / shared * (shared % kVectorWidth == 0 ? kVectorWidth : 1);
  }

  Size new_symbol(const Column& column, Role role, size_t position, int64_t scale) {
    const auto [low, high] = std::ranges::minmax(column);
    Source source{position, scale};
    if (low < 0)
      source = high <= 0 ? Source{position, -source.scale} : Source{position, 1, low - kShift};
    fit_.sources_.push_back(source);
    const Column values = scaled_down(column, source.scale, source.offset);
    const Size symbol = fit_.symbols_.add(
        values, std::min<int64_t>(std::ranges::min(values), source.scale > 1 ? 1 : 2));
    if (role == Role::Extent)
      fit_.symbols_.assume_non_negative(reach_of(column[fit_.symbols_.largest_example()]) -
                                        symbol * source.scale);
    factors_.push_back(symbol);
    return symbol * source.scale + source.offset;
  }

  Fit& fit_;
  std::vector<Column> extents_;
  Shape factors_;  ///< Symbols, and sums such as n + 1.
  Shape known_;
};

Fit::Fit(const std::vector<Ints>& examples, const std::vector<Role>& roles)
    : symbols_(largest_of(examples, roles)), formulas_(as_shape(examples.back())) {
  struct Group {
    Role role;
    std::vector<size_t> positions;
  };
  std::map<std::pair<bool, Column>, Group> groups;
  Column column(examples.size());
  for (size_t position = 0; position < roles.size(); ++position) {
    for (size_t i = 0; i < examples.size(); ++i) column[i] = examples[i][position];
    if (is_constant(column)) continue;
    const Role role = roles[position];
    Group& group = groups.try_emplace({role == Role::Bits, column}, Group{role}).first->second;
    group.role = std::min(group.role, role);
    group.positions.push_back(position);
  }
  // Extents come first, and small numbers before those that may be their products.
  auto order = mapped(groups, [](const auto& entry) { return &entry; });
  std::ranges::stable_sort(order, {}, [](const auto* entry) {
    const auto [low, high] = std::ranges::minmax(entry->first.second);
    return std::pair(entry->second.role, entry->first.first ? 0 : std::max(high, -low));
  });
  std::vector<Column> extents;
  for (const auto* entry : order) {
    if (entry->second.role == Role::Extent) extents.push_back(entry->first.second);
  }
  Finder finder(*this, std::move(extents));
  for (const auto* entry : order) {
    const auto& [role, positions] = entry->second;
    const Size formula = finder.formula_for(entry->first.second, role, positions[0]);
    for (const size_t position : positions) formulas_[position] = formula;
  }
  // Each symbol is read as early as it can be, for complete().
  for (size_t position = 0; position < formulas_.size(); ++position) {
    if (formulas_[position].is_plain()) continue;
    const Polynomial& formula = formulas_[position].formula()->polynomial;
    const auto& [symbols, scale] = *formula.terms().rbegin();
    const bool is_line =
        symbols.size() == 1 && formula.terms().size() == (formula.constant() == 0 ? 1U : 2U);
    if (is_line && position < sources_[symbols[0]].position)
      sources_[symbols[0]] = {position, scale, formula.constant()};
  }
  for (Source& source : sources_)
    source.usual = majority_of(mapped(examples, [&](auto& one) { return one[source.position]; }));
}

std::optional<Binding> Fit::bind(const Ints& numbers) const {
  Binding binding(symbols_, mapped(sources_, [&](const Source& source) {
                    const int64_t number = source.position < numbers.size()
                                               ? numbers[source.position]
                                               : source.usual.value_or(0);
                    return (number - source.offset) / source.scale;
                  }));
  if (!binding.meets_conditions()) return std::nullopt;
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (binding(formulas_[i]) != numbers[i]) return std::nullopt;
  }
  return binding;
}

std::optional<Ints> Fit::complete(const Ints& first) const {
  const auto is_unknown = [&](const Source& source) {
    return source.position >= first.size() && !source.usual;
  };
  if (first.size() > formulas_.size() || std::ranges::any_of(sources_, is_unknown))
    return std::nullopt;
  const std::optional<Binding> binding = bind(first);
  if (!binding) return std::nullopt;
  return mapped(formulas_, [&](Size formula) { return (*binding)(formula); });
}

}  // namespace anygpu
