// Solves a contraction's indices. A row is one index with its bounds. Changes of variables that
// keep whole numbers whole leave one open unknown in a row, and the row then gives its values.

#include "base/error.hpp"
#include "frontends/tile/aggregation.hpp"

namespace anygpu::tile {
namespace {

int64_t factor(const Index& row, int64_t id) { return *row.stride(static_cast<int>(id)); }

/// Euclid's algorithm on the row's factors. Returns the unknown that is left, with a positive one.
int64_t isolate(Coordinates& rows, size_t row, const Ints& open) {
  const auto replace = [&](int64_t id, const Index& value) {
    for (Index& one : rows) one = checked(one.substitute(static_cast<int>(id), value));
  };
  for (;;) {
    const Ints ids = filtered(open, [&](int64_t id) { return factor(rows[row], id) != 0; });
    const int64_t pivot =
        std::ranges::min(ids, {}, [&](int64_t id) { return std::abs(factor(rows[row], id)); });
    if (factor(rows[row], pivot) < 0) replace(pivot, -unknown(pivot));
    if (ids.size() == 1) return pivot;
    for (const int64_t id : ids) {
      const int64_t times = factor(rows[row], id) / factor(rows[row], pivot);
      if (id != pivot) replace(pivot, unknown(pivot) - unknown(id) * times);
    }
  }
}

}  // namespace

Ints variables_in(const Coordinates& indices) {
  Ints ids;
  for (const Index& index : indices) {
    for (const auto& [atom, times] : index.terms()) {
      const bool is_plain = atom->kind == Atom::Kind::Variable;
      for (const int64_t id : is_plain ? Ints{atom->variable} : variables_in({atom->left}))
        add_once(ids, id);
    }
  }
  return ids;
}

Index checked(const Index& index) {
  const auto [low, high] = index.range();
  require(low > INT32_MIN && high <= INT32_MAX, "an index or a size is too large");
  return index;
}

Space space_of(const Aggregation& op) {
  Coordinates rows = op.result.at;
  Shape limits = op.result.shape;
  for (const Access& read : op.reads) {
    rows = concat(rows, read.at);
    limits = concat(limits, read.shape);
  }
  Space space{op.result.shape};
  Ints open = variables_in(rows);
  Coordinates values(open.empty() ? 0 : std::ranges::max(open) + 1);
  std::vector<std::optional<Index>> solved(rows.size());
  const auto step = [&](size_t row) {
    int64_t common = 0;
    for (const int64_t id : open) common = std::gcd(common, factor(rows[row], id));
    return common;
  };
  const auto known_part = [&](size_t row) { return checked(rows[row].substitute(values)); };

  const Coordinates axes = axes_of(space.shape);
  for (size_t row = 0; row < axes.size(); ++row) {
    const int64_t common = step(row);
    const int64_t id = common > 0 ? isolate(rows, row, open) : -1;
    const Index gap = checked(axes[row] - known_part(row));
    space.guard.within(common > 0 ? gap % common : gap, 1);
    if (common > 0) values[id] = gap / common;
    std::erase(open, id);
  }
  const Ints others = sublist(sequence(std::ssize(rows)), axes.size());
  while (!open.empty()) {
    const Ints candidates = filtered(others, [&](int64_t row) { return step(row) > 0; });
    require(!candidates.empty(), "its indices have no bounds: add a constraint, such as k < 3");
    const auto count = [&](int64_t row) { return ceil_div(limits[row], step(row)); };
    const int64_t row = std::ranges::min(candidates, {}, count);
    const Index axis = Index::axis(static_cast<int>(space.shape.size()), count(row));
    if (count(row) > 1) space.shape.push_back(count(row));
    const int64_t id = isolate(rows, row, open);
    solved[row] = known_part(row) % step(row) + axis * step(row);
    values[id] = checked(axis - known_part(row) / step(row));
    std::erase(open, id);
  }
  check_shape(space.shape);
  size_t row = axes.size();
  for (const Access& read : op.reads) {
    space.reads.emplace_back();
    for (const Size limit : read.shape) {
      space.reads.back().push_back(solved[row] ? *solved[row] : known_part(row));
      space.guard.within(space.reads.back().back(), limit);
      ++row;
    }
  }
  return space;
}

}  // namespace anygpu::tile
