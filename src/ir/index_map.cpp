#include "ir/index_map.hpp"

#include "base/lists.hpp"
#include "base/text.hpp"

namespace anygpu {

Guard& Guard::non_negative(const Index& index) {
  const Range range = index.range();
  if (is_surely_ordered(0, range.low) || never()) return *this;
  if (is_surely_ordered(range.high, -1)) {
    bounds_ = {-1};
    return *this;
  }
  // Division by a positive number keeps the sign, and gives equal bounds one form.
  const int64_t common = std::max<int64_t>((index - index.constant()).divisor(), 1);
  const Index bound = sure_floor_div(index.constant(), common) ? index / common : index;
  const auto place = std::ranges::lower_bound(bounds_, bound, std::less<>());
  if (place == bounds_.end() || *place != bound) bounds_.insert(place, bound);
  return *this;
}

Guard& Guard::also(const Guard& other) {
  for (const Index& bound : other.bounds_) non_negative(bound);
  return *this;
}

bool Guard::holds(std::span<const int64_t> variables) const {
  return std::ranges::all_of(bounds_,
                             [&](const Index& bound) { return bound.evaluate(variables) >= 0; });
}

Guard Guard::transform(const std::function<Index(const Index&)>& change) const {
  Guard changed;
  for (const Index& bound : bounds_) changed.non_negative(change(bound));
  return changed;
}

Guard Guard::substitute(const std::vector<Index>& values) const {
  return transform([&](const Index& bound) { return bound.substitute(values); });
}

std::string show(const Guard& guard) {
  return join(guard.bounds(), " and ", [](const Index& bound) { return show(bound) + " >= 0"; });
}

std::string show(const IndexMap& map) {
  const std::string coordinates =
      join(map.coordinates, ", ", [](const Index& index) { return show(index); });
  return text("[{}]{}{}", coordinates, map.guard.always() ? "" : " if ", show(map.guard));
}

}  // namespace anygpu
