#include "ops/build.hpp"
#include "ops/movement.hpp"
#include "passes/convolution/labelled_views.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {
namespace {

/// Each dimension of the result is one or two labels: features are (group, feature), and positions
/// are (step, phase).
class Lowering {
 public:
  Lowering(Graph& graph, const Draft& draft, const DeviceProfile& device)
      : graph_(graph),
        op_(std::get<Convolution>(draft.op)),
        input_(draft.operands[0]),
        filter_(draft.operands[1]),
        type_(draft.types[0]),
        device_(device) {}

  Value lower() {
    place_features();
    for (size_t dim = 0; dim < op_.windows.size(); ++dim) place_window(dim);
    if (device_.is_cpu) pad_input();

    Ints summed;
    Ints result;
    for (size_t dim = 0; dim < rank_; ++dim) {
      summed = concat(summed, summed_[dim]);
      result = concat(result, result_[dim]);
    }
    const Contraction labels{labels_.without_units(concat(concat(shared_, input_only_), summed)),
                             labels_.without_units(concat(concat(shared_, summed), filter_only_)),
                             labels_.without_units(result), op_.precision,
                             op_.skips_padding ? edges_ : Guard()};
    const Value input = labels_.view_over(graph_, input_, labels.lhs, input_map_);
    const Value filter = labels_.view_over(graph_, filter_, labels.rhs, filter_map_);
    const Shape whole = mapped(result_, [&](const Ints& of) { return product(labels_.shape(of)); });
    const Value sums = reshape(graph_, contract(graph_, input, filter, labels, type_.dtype), whole);
    for (size_t dim = 0; dim < rank_; ++dim) {
      Padding& edges = paddings_[dim];
      edges.high = type_.shape[dim] - edges.low - (whole[dim] - 1) * (edges.interior + 1) - 1;
    }
    return pad(graph_, sums, paddings_);
  }

 private:
  void place_features() {
    const Shape filter = pick(graph_.shape(filter_), op_.filter_layout);
    const int64_t groups = op_.feature_groups * op_.batch_groups;
    const Size batch_size = type_.shape[op_.result_layout[0]];
    const int64_t group = labels_.add(groups);
    const int64_t batch = labels_.add(batch_size);
    const int64_t feature = labels_.add(filter[0] / groups);
    const int64_t channel = labels_.add(filter[1]);
    input_map_.coordinates[op_.input_layout[0]] =
        labels_[group] % op_.batch_groups * batch_size + labels_[batch];
    input_map_.coordinates[op_.input_layout[1]] =
        labels_[group] % op_.feature_groups * filter[1] + labels_[channel];
    filter_map_.coordinates[op_.filter_layout[0]] =
        labels_[group] * (filter[0] / groups) + labels_[feature];
    filter_map_.coordinates[op_.filter_layout[1]] = labels_[channel];
    shared_ = {group};
    input_only_ = {batch};
    filter_only_ = {feature};
    summed_[op_.input_layout[1]] = {channel};
    result_[op_.result_layout[0]] = {batch};
    result_[op_.result_layout[1]] = {group, feature};
  }

  void place_window(size_t number) {
    Window window = op_.windows[number];
    const int64_t input_dim = op_.input_layout[number + 2];
    const int64_t result_dim = op_.result_layout[number + 2];
    const Size input_size = graph_.shape(input_)[input_dim];
    Size positions = type_.shape[result_dim];
    if (window.size == 1 && window.stride == 1 && window.input_dilation > 1) {
      // One tap commutes with the dilation: spread the result instead.
      paddings_[result_dim] = {.low = window.pad_low, .interior = window.input_dilation - 1};
      window = Window();
      positions = input_size;
    }
    const int64_t phases = window.stride == 1 && window.dilation == 1 ? window.input_dilation : 1;
    const int64_t step = labels_.add(ceil_div(positions, phases));
    const int64_t phase = labels_.add(phases);
    const int64_t tap = labels_.add(ceil_div(window.size, phases));

    // A phase meets only every `phases`th tap, from this one on.
    const Index weight = (window.pad_low - labels_[phase]) % phases + labels_[tap] * phases;
    filter_map_.coordinates[op_.filter_layout[number + 2]] = weight;
    filter_map_.guard.below(weight, window.size);
    // A tap beyond the filter must not meet an infinity in the input.
    input_map_.guard.below(weight, window.size);
    const Index at =
        phases > 1
            ? labels_[step] + labels_[tap] + (labels_[phase] - window.pad_low + phases - 1) / phases
            : labels_[step] * window.stride + weight * window.dilation - window.pad_low;
    input_map_.coordinates[input_dim] =
        spread_element(at, input_size, window.input_dilation / phases, edges_);
    has_holes_ |= window.input_dilation != phases;

    shared_.push_back(phase);
    input_only_.push_back(step);
    summed_[input_dim] = {tap};
    result_[result_dim] = {step, phase};
    if (number + 1 == op_.windows.size() && (!device_.is_cpu || has_holes_)) {
      input_map_.guard.also(edges_);
    }
  }

  /// A CPU cannot hide bounds checks behind its arithmetic, and is better served by a padded copy.
  void pad_input() {
    if (edges_.always() || has_holes_) return;
    const Shape shape = graph_.shape(input_);
    std::vector<Padding> paddings;
    for (size_t dim = 0; dim < rank_; ++dim) {
      Index& at = input_map_.coordinates[dim];
      paddings.push_back({-at.range().low, at.range().high + 1 - shape[dim]});
      at = at + paddings.back().low;
    }
    const Value padded = pad(graph_, input_, paddings);
    input_ = graph_.add(Materialize{}, {padded}, graph_.type(padded));
  }

  Graph& graph_;
  const Convolution& op_;
  Value input_;
  Value filter_;
  const Type& type_;
  const DeviceProfile& device_;
  size_t rank_ = type_.shape.size();

  Labels labels_;
  IndexMap input_map_{Coordinates(rank_)};
  IndexMap filter_map_{Coordinates(rank_)};
  Guard edges_;
  bool has_holes_ = false;
  Ints shared_, input_only_, filter_only_;
  std::vector<Ints> summed_{rank_};  ///< By the input's dimension, to sum in its memory's order.
  std::vector<Ints> result_{rank_};
  std::vector<Padding> paddings_{rank_};
};

}  // namespace

Graph lower_convolutions(Graph graph, const DeviceProfile& device) {
  return rewrite(std::move(graph), [&](Graph& out, const Draft& draft) -> std::optional<Values> {
    if (!draft.is<Convolution>()) return std::nullopt;
    return Values{Lowering(out, draft, device).lower()};
  });
}

}  // namespace anygpu
