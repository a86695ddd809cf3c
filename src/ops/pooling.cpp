#include "ops/pooling.hpp"

#include "base/error.hpp"
#include "ir/verifier.hpp"
#include "ops/build.hpp"
#include "ops/movement.hpp"
#include "ops/scanning.hpp"

namespace anygpu {
namespace {

/// A tensor seen as [taps..., windows...].
struct Unfolded {
  Shape taps;
  Shape shape;
  IndexMap map;
};

/// Whether the last padded window hangs over the end depends on the size's remainder. A guard on
/// this axis has the bound either way, so all sizes have one form. A kernel drops it if it can.
Index guarded_axis(size_t dim, const Shape& shape, const Window& window) {
  const int64_t slack = window.stride > 1 && window.pad_low > 0 ? window.stride : 0;
  return Index::axis(static_cast<int>(dim), shape[dim] + slack);
}

Unfolded unfold(const Shape& input, const std::vector<Window>& windows) {
  const size_t rank = input.size();
  require(windows.size() == rank, "a window needs a size for every dimension");
  Unfolded unfolded;
  unfolded.shape = unfolded.taps =
      mapped(windows, [](const Window& window) { return window.size; });
  for (size_t dim = 0; dim < rank; ++dim) {
    check_window(windows[dim]);
    unfolded.shape.push_back(windows[dim].positions(input[dim]));
  }
  const Coordinates axes = axes_of(unfolded.shape);
  for (size_t dim = 0; dim < rank; ++dim) {
    const Window& window = windows[dim];
    const auto at = [&](const Index& place) {
      return place * window.stride + axes[dim] * window.dilation - window.pad_low;
    };
    unfolded.map.coordinates.push_back(at(axes[rank + dim]) / window.input_dilation);
    spread_element(at(guarded_axis(rank + dim, unfolded.shape, window)), input[dim],
                   window.input_dilation, unfolded.map.guard);
  }
  return unfolded;
}

/// The other way: the windows as [those that reach over an element..., elements...].
struct Covering {
  Shape shape;
  IndexMap map;
  Coordinates offsets;  ///< Of the element in the window.
};

Covering cover(const Shape& input, const Shape& pooled, const std::vector<Window>& windows) {
  const auto reach = [](const Window& window) { return (window.size - 1) * window.dilation + 1; };
  Covering covering{concat(
      mapped(windows, [&](const Window& window) { return ceil_div(reach(window), window.stride); }),
      input)};
  const Coordinates axes = axes_of(covering.shape);
  for (size_t dim = 0; dim < input.size(); ++dim) {
    const Window& window = windows[dim];
    const Index at = axes[input.size() + dim] + window.pad_low;
    covering.map.coordinates.push_back(at / window.stride - axes[dim]);
    covering.offsets.push_back(at % window.stride + axes[dim] * window.stride);
    const Index guarded = guarded_axis(input.size() + dim, covering.shape, window) + window.pad_low;
    covering.map.guard.within(guarded / window.stride - axes[dim], pooled[dim])
        .below(covering.offsets.back(), reach(window));
  }
  return covering;
}

/// Reduces (element, tap) pairs, where tap -1 stands for padding or for nothing chosen yet.
Graph choosing_region(const Graph& keep, DType dtype) {
  Graph region;
  const Value chosen = region.add_parameter({dtype, {}});
  const Value chosen_tap = region.add_parameter({DType::S32, {}});
  const Value next = region.add_parameter({dtype, {}});
  const Value next_tap = region.add_parameter({DType::S32, {}});
  const Value zero = splat_like(region, next_tap, 0);
  const Value wins = apply(
      region, Fn::And,
      {apply(region, Fn::Le, {zero, chosen_tap}), inline_call(region, keep, {chosen, next}).at(0)});
  const Value stays = apply(region, Fn::Or, {apply(region, Fn::Lt, {next_tap, zero}), wins});
  region.results = {apply(region, Fn::Select, {stays, chosen, next}),
                    apply(region, Fn::Select, {stays, chosen_tap, next_tap})};
  return region;
}

/// For each window, the number of the tap that it chooses.
Value chosen_taps(Graph& graph, Value operand, const Unfolded& unfolded, const Graph& keep) {
  const DType dtype = graph.dtype(operand);
  const Coordinates axes = axes_of(unfolded.shape);
  const Value none = splat(graph, Scalar::of(DType::S32, -1), {});
  const Value numbers = iota(graph, {DType::S32, unfolded.shape}, flatten(axes, unfolded.taps));
  const Values pairs{view(graph, operand, unfolded.shape, unfolded.map),
                     view(graph, numbers, unfolded.shape, {axes, unfolded.map.guard}, none)};
  const Reduce in_order{.dims = sequence(std::ssize(unfolded.taps)), .ordered = true};
  return reduce(graph, pairs, {splat(graph, {dtype, 0}, {}), none}, in_order,
                choosing_region(keep, dtype))[1];
}

/// The dimension along which each window takes all elements up to its own, or from its own on.
std::optional<int64_t> running_dim(const Shape& input, const std::vector<Window>& windows) {
  const Ints dims =
      filtered(sequence(std::ssize(input)), [&](int64_t dim) { return windows[dim] != Window{}; });
  if (dims.size() != 1) return std::nullopt;
  const int64_t size = input[dims[0]];
  const Window& window = windows[dims[0]];
  const bool runs = window == Window{.size = size, .pad_low = size - 1} ||
                    window == Window{.size = size, .pad_high = size - 1};
  return runs ? std::optional(dims[0]) : std::nullopt;
}

}  // namespace

Values reduce_windows(Graph& graph, const Values& operands, const Values& starts,
                      const std::vector<Window>& windows, Graph region) {
  const Shape input = graph.shape(operands.at(0));
  const Unfolded unfolded = unfold(input, windows);
  Values views;
  for (size_t i = 0; i < operands.size(); ++i) {
    require(graph.shape(operands[i]) == input, "the operands differ in shape");
    views.push_back(view(graph, operands[i], unfolded.shape, unfolded.map, starts.at(i)));
  }
  if (const auto dim = running_dim(input, windows); dim && may_repeat(graph, starts, region)) {
    const auto in_order = [&](const Values& values) {
      const Ints backwards = windows[*dim].pad_high > 0 ? Ints{*dim} : Ints{};
      return mapped(values, [&](Value value) { return reverse(graph, value, backwards); });
    };
    return in_order(running_totals(graph, in_order(operands), starts, *dim, region));
  }
  return reduce(graph, views, starts, {sequence(std::ssize(input))}, std::move(region));
}

Value covering_windows(Graph& graph, Value pooled, const std::vector<Window>& windows,
                       const Shape& input) {
  const Covering covering = cover(input, graph.shape(pooled), windows);
  return view(graph, pooled, covering.shape, covering.map);
}

Value select_and_scatter(Graph& graph, Value operand, Value source, Value start,
                         const std::vector<Window>& windows, const Graph& keep, Graph combine) {
  const Shape input = graph.shape(operand);
  const size_t rank = input.size();
  const Unfolded unfolded = unfold(input, windows);
  const Shape pooled = sublist(unfolded.shape, rank);
  require(graph.shape(source) == pooled, "the source must have an element a window");
  const Value chosen = chosen_taps(graph, operand, unfolded, keep);

  // Each element then asks the few windows that cover it, so nothing is written twice.
  const auto [shape, covering, tap] = cover(input, pooled, windows);
  const Value none = splat(graph, Scalar::of(DType::S32, -1), {});
  const Value hit = apply(graph, Fn::Eq,
                          {view(graph, chosen, shape, covering, none),
                           iota(graph, {DType::S32, shape}, flatten(tap, unfolded.taps))});
  const Value share =
      apply(graph, Fn::Select,
            {hit, view(graph, source, shape, covering), broadcast(graph, start, shape)});
  return reduce(graph, {share}, {start}, {sequence(std::ssize(input))}, std::move(combine))[0];
}

}  // namespace anygpu
