// Finds a convolution in a sum of products, so that it takes the built-in one's algorithms. One of
// the three tensors is the image, which has indices of the form stride * x + dilation * k -
// padding. If that is the result, the convolution is a transposed one.

#include <array>

#include "frontends/tile/aggregation.hpp"
#include "ops/movement.hpp"

namespace anygpu::tile {
namespace {

/// The unknowns that are merged in each dimension, in the order of a Convolution's layouts.
using Roles = std::vector<Ints>;

/// How many values each unknown takes. Nothing unless all start at 0 and keep the constraints.
std::optional<Shape> extents_of(const Aggregation& op) {
  Access rows = op.result;
  for (const Access& read : op.reads)
    rows = {concat(rows.at, read.at), concat(rows.shape, read.shape)};
  const Ints ids = variables_in(rows.at);
  if (ids.empty() || std::ranges::max(ids) >= std::ssize(ids)) return std::nullopt;
  Coordinates values(ids.size());
  for (const int64_t id : ids) values[id] = Index::variable(id, {-INT32_MAX, INT32_MAX});
  for (size_t turn = 0; turn < 3 * rows.at.size(); ++turn) {
    const size_t row = turn % rows.at.size();
    for (const auto& [atom, times] : rows.at[row].terms()) {
      const Range rest = rows.at[row].substitute(atom->variable, 0).substitute(values).range();
      const Range old = values[atom->variable].range();
      if (times < 0) return std::nullopt;
      const Range range{std::max(old.low, ceil_div(-rest.high, times)),
                        std::min(old.high, floor_div(rows.shape[row] - 1 - rest.low, times))};
      if (range.low > 0 || range.high < 0) return std::nullopt;
      values[atom->variable] = Index::variable(atom->variable, range);
    }
  }
  Guard open;
  for (const Index& value : values) open.non_negative(value);
  for (const auto& [at, limits] : sublist(op.reads, 2)) {
    for (size_t i = 0; i < at.size(); ++i) open.within(at[i].substitute(values), limits[i]);
  }
  if (!open.always()) return std::nullopt;
  return mapped(values, [](const Index& value) { return value.range().high + 1; });
}

/// One of the three tensors, with the extents of the unknowns in it.
struct Part {
  Access access;
  Shape extents;
  Ints ids = variables_in(access.at);

  /// Sorts the roles as they lie in memory, and returns where each has gone.
  Ints arrange(Roles& roles) const {
    const Ints in_memory = variables_in(access.at);
    Ints order = sequence(std::ssize(roles));
    std::ranges::stable_sort(order, {}, [&](int64_t role) {
      return roles[role].empty() ? -1 : position_of(in_memory, roles[role].back());
    });
    roles = pick(roles, order);
    return positions_in(order, sequence(std::ssize(order)));
  }

  Value read(const Expr& x, const Roles& roles) const {
    const Shape shape =
        mapped(roles, [&](const Ints& some) { return product(pick(extents, some)); });
    Coordinates values(extents.size());
    for (size_t dim = 0; dim < roles.size(); ++dim) {
      const Coordinates digits = unflatten(axes_of(shape)[dim], pick(extents, roles[dim]));
      for (size_t i = 0; i < digits.size(); ++i) values[roles[dim][i]] = digits[i];
    }
    IndexMap map{mapped(access.at, [&](const Index& index) { return index.substitute(values); })};
    for (int64_t dim = 0; dim < x.rank(); ++dim)
      map.guard.within(map.coordinates[dim], x.size(dim));
    return view(x.graph(), x.value(), shape, map);
  }

  Expr write(const Expr& x, const Roles& roles) const {
    Access read{{}, x.shape()};
    Access bounds;
    for (const Ints& some : roles) {
      read.at.push_back(flatten(mapped(some, unknown), pick(extents, some)));
      bounds = {concat(bounds.at, mapped(some, unknown)),
                concat(bounds.shape, pick(extents, some))};
    }
    return lower(x.graph(), {Fn::Add, access, {x}, {read, bounds}});
  }
};

std::optional<Expr> convolved(const Aggregation& op, const Shape& extents, size_t first,
                              bool is_transposed) {
  Part input{op.reads[first], extents};
  Part filter{op.reads[1 - first], extents};
  Part result{op.result, extents};
  Part& image = is_transposed ? result : input;
  // The unknowns that are in just these of the three, and that no window has taken.
  Ints rest = sequence(std::ssize(extents));
  const auto only_in = [&](const Ints& ids, std::array<bool, 3> wanted) {
    return filtered(ids, [&](int64_t id) {
      return contains(rest, id) &&
             wanted == std::array{contains(input.ids, id), contains(filter.ids, id),
                                  contains(result.ids, id)};
    });
  };
  Convolution how;
  Roles places;
  Roles taps;
  for (size_t dim = 0; dim < image.access.at.size(); ++dim) {
    Coordinates others = image.access.at;
    const Index row = std::exchange(others[dim], 0);
    const Ints own = filtered(variables_in({row}),
                              [&](int64_t id) { return !contains(variables_in(others), id); });
    const Ints x = only_in(own, {true, false, true});
    const Ints k = only_in(own, {!is_transposed, true, is_transposed});
    if (row.terms().size() != 2 || x.size() != 1 || k.size() != 1) continue;
    const Size stride = *row.stride(x[0]);
    const Size dilation = *row.stride(k[0]);
    const Size reach = (extents[k[0]] - 1) * dilation;
    const Size beyond = image.access.shape[dim] - 1 - row.constant() - (extents[x[0]] - 1) * stride;
    const Window window =
        is_transposed ? Window{extents[k[0]], 1, row.constant() + reach, beyond, stride, dilation}
                      : Window{extents[k[0]], stride, -row.constant(), reach - beyond, 1, dilation};
    how.windows.push_back(window);
    image.access.at[dim] = unknown(x[0]);
    image.extents[x[0]] = image.access.shape[dim];
    places.push_back(x);
    taps.push_back(k);
    rest = filtered(rest, [&](int64_t id) { return !contains(own, id); });
  }
  const Ints batch = only_in(input.ids, {true, false, true});
  const Ints channels = only_in(input.ids, {true, true, false});
  const Ints features = only_in(result.ids, {false, true, true});
  const Ints groups = only_in(result.ids, {true, true, true});
  const Ints all = concat(concat(batch, channels), concat(features, groups));
  if (taps.empty() || all.size() != rest.size()) return std::nullopt;
  // Either operand of a transposed one could be the filter. It is the one with the fewer places.
  if (is_transposed && first == 0 && extents[taps[0][0]] > extents[places[0][0]])
    return std::nullopt;

  // In a filter's gradient, the groups lie with what serves as the batch.
  const bool splits_batch = !groups.empty() && !channels.empty() &&
                            position_of(input.ids, channels[0]) < position_of(input.ids, groups[0]);
  Roles inputs = concat({batch, channels}, places);
  inputs[splits_batch ? 0 : 1] = concat(groups, splits_batch ? batch : channels);
  Roles filters = concat({concat(groups, features), channels}, taps);
  Roles results = concat({batch, concat(groups, features)}, places);
  how.input_layout = input.arrange(inputs);
  how.filter_layout = filter.arrange(filters);
  how.result_layout = result.arrange(results);
  (splits_batch ? how.batch_groups : how.feature_groups) = product(pick(extents, groups));
  const Expr& x = op.operands[first];
  const Value weights = reverse(x.graph(), filter.read(op.operands[1 - first], filters),
                                is_transposed ? sublist(how.filter_layout, 2) : Ints());
  return result.write(x.with(convolve(x.graph(), input.read(x, inputs), weights, how, x.dtype())),
                      results);
}

}  // namespace

std::optional<Expr> as_convolution(const Aggregation& op) {
  if (op.fn != Fn::Add || op.is_assignment || op.formula || op.operands.size() != 2)
    return std::nullopt;
  const std::optional<Shape> extents = extents_of(op);
  std::optional<Expr> found;
  for (int way = 0; extents && !found && way < 4; ++way)
    found = convolved(op, *extents, way % 2, way >= 2);
  return found;
}

}  // namespace anygpu::tile
