// Convolutions and pooling.
#include "frontends/models/onnx/call.hpp"
#include "ir/verifier.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;

std::string auto_pad(C call) {
  return call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
}

int64_t reach_of(const Window& window) { return (window.size - 1) * window.dilation + 1; }

void split_padding(Window& window, int64_t total, const std::string& rule) {
  window.pad_low = rule == "SAME_UPPER" ? floor_div(total, 2) : total - floor_div(total, 2);
  window.pad_high = total - window.pad_low;
}

Shape spatial(const Expr& x) {
  require(x.rank() > 2, "it needs a batch, channels and a dimension more");
  return sublist(x.shape(), 2);
}

Expr with_bias(C call, const Expr& sums) {
  return call.narrow(
      call.has(2) ? sums + along(call.of_length(2, sums.size(1)).to(sums.dtype()), 1, sums.rank())
                  : sums);
}

Data transposed_convolution(C call) {
  const Expr x = call.in();
  const Expr filter = call.of_rank(1, x.rank());
  PlainConvolution how{windows_of(call, spatial(x), spatial(filter)), call.positive("group", 1)};
  const size_t count = how.windows.size();
  const Ints extras = call.integers_for("output_padding", count, 0);
  const Ints asked = call.integers("output_shape");
  require(asked.empty() || asked.size() == count || asked.size() == count + 2,
          "'output_shape' needs {} numbers", count);
  const std::string rule = auto_pad(call);
  check_shape({filter.size(1), how.groups});
  Shape shape{x.size(0), filter.size(1) * how.groups};
  for (size_t i = 0; i < count; ++i) {
    Window& window = how.windows[i];
    check_shape({spatial(x)[i], window.stride});
    const int64_t full = (spatial(x)[i] - 1) * window.stride + reach_of(window) + extras.at(i);
    if (!asked.empty()) {
      const int64_t size = asked.at(asked.size() - count + i);
      split_padding(window, std::max<int64_t>(full - size, 0), rule);
      window.pad_high = full - size - window.pad_low;
    } else if (rule.starts_with("SAME")) {
      split_padding(window, full - spatial(x)[i] * window.stride, rule);
    }
    shape.push_back(full - window.pad_low - window.pad_high);
  }
  check_shape(shape);
  return {with_bias(call, how.input_gradient(x, filter, shape))};
}

struct Pooling {
  explicit Pooling(C call) : windows(2) {
    const Shape input = spatial(call.in());
    windows = concat(windows, windows_of(call, input, as_shape(call.integers("kernel_shape"))));
    for (int64_t dim = 0; dim < call.in().rank(); ++dim) {
      Window& window = windows[dim];
      const int64_t size = call.in().size(dim);
      counted.push_back(call.flag("count_include_pad")
                            ? Range{-window.pad_low, size - 1 + window.pad_high}
                            : Range{0, size - 1});
      if (dim < 2 || !call.flag("ceil_mode") || auto_pad(call) != "NOTSET") continue;
      // One more window, unless it would start in the padding.
      const int64_t last =
          round_up(size + window.pad_low + window.pad_high - reach_of(window), window.stride);
      if (last < size + window.pad_low)
        window.pad_high = last + reach_of(window) - size - window.pad_low;
    }
  }

  std::vector<Window> windows;
  std::vector<Range> counted;
};

Data max_pool(C call) {
  const Pooling pooling(call);
  const Expr x = call.wide();
  const bool is_column_major = call.flag("storage_order");
  if (!call.wants(1)) return {call.narrow(pooled(x, Fn::Max, pooling.windows))};
  require(x.elements() <= INT32_MAX, "the input is too large for its indices");
  Ints order = sequence(x.rank());
  if (is_column_major) std::reverse(order.begin() + 2, order.end());
  const Value positions = iota(call.graph(), {DType::S32, x.shape()},
                               flatten(pick(axes_of(x.shape()), order), pick(x.shape(), order)));
  const Exprs found = largest_in_windows(x, x.with(positions), pooling.windows);
  return {call.narrow(found[0]), found[1].to(DType::S64)};
}

Data average_pool(C call) {
  const Pooling pooling(call);
  const Expr sums = pooled(call.wide(), Fn::Add, pooling.windows);
  return {call.narrow(sums / window_counts(sums, pooling.windows, pooling.counted))};
}

Data lp_pool(C call) {
  const auto order = static_cast<double>(call.positive("p", 2));
  const Expr powers = apply(Fn::Pow, {magnitude(call.wide()), order});
  const Expr sums = call.op.type == "LpPool"
                        ? pooled(powers, Fn::Add, Pooling(call).windows)
                        : powers.reduced(Fn::Add, sublist(sequence(powers.rank()), 2));
  return {call.narrow(apply(Fn::Pow, {sums, 1 / order}))};
}

Data unpool(C call) {
  const Expr x = call.in();
  Shape shape = sublist(x.shape(), 0, 2);
  for (const Window& window :
       windows_of(call, spatial(x), as_shape(call.integers("kernel_shape")))) {
    shape.push_back((x.shape()[shape.size()] - 1) * window.stride + window.size - window.pad_low -
                    window.pad_high);
  }
  if (call.has(2)) shape = as_shape(call.known_integers(2));
  check_shape(shape);
  const Expr zeros = call.number(0, x.dtype(), {product(shape)});
  const auto points =
      Addressing::by_slice(zeros.shape(), call.in(1), 0, Negatives::Outside, call.index_check());
  return {points.put(zeros, x, std::nullopt).reshaped(shape)};
}

/// The sum, for each tap, of its columns spread over the image.
Data col2im(C call) {
  const Expr columns = call.of_rank(0, 3).to(computed_as(call.in().dtype()));
  const Shape image = as_shape(call.known_integers(1));
  const Shape taps = as_shape(call.known_integers(2));
  check_shape(concat(image, taps));
  const std::vector<Window> windows = windows_of(call, image, taps);
  const Shape places = mapped(sequence(std::ssize(image)),
                              [&](int64_t i) { return windows[i].positions(image[i]); });
  const Expr blocks = reshaped(columns, concat(concat({columns.size(0), -1}, taps), places));
  const Shape shape = concat(sublist(blocks.shape(), 0, 2 + taps.size()), image);
  IndexMap map{axes_of(shape)};
  for (size_t i = 0; i < taps.size(); ++i) {
    Index& at = map.coordinates[2 + taps.size() + i];
    at = spread_element(at + windows[i].pad_low - map.coordinates[2 + i] * windows[i].dilation,
                        places[i], windows[i].stride, map.guard);
  }
  return {call.narrow(blocks.with(sum(call.graph(), view(call.graph(), blocks.value(), shape, map),
                                      sublist(sequence(2 + std::ssize(taps)), 2))))};
}

Data causal_convolution(C call) {
  const Expr x = call.of_rank(0, 3);
  const Window window{.size = call.of_rank(1, 3).size(2), .dilation = call.positive("dilation", 1)};
  const int64_t history = reach_of(window) - 1;
  const Expr whole = call.has(3) ? joined({call.in(3), x}, 2) : x.padded(2, history, 0);
  const Expr state = whole.sliced(2, x.size(2), x.size(2) + history);
  if (x.elements() == 0) return {x, state};
  Expr sums =
      PlainConvolution{{window}, x.size(1)}.forward(whole.to(computed_as(x.dtype())), call.wide(1));
  if (call.has(2)) sums = sums + along(call.wide(2), 1, 3);
  return {call.narrow(call.choice("activation", {"none", "silu", "swish"}) == "none"
                          ? sums
                          : sums * sigmoid(sums)),
          state};
}

}  // namespace

std::vector<Window> windows_of(C call, const Shape& input, const Shape& taps) {
  const size_t count = input.size();
  require(taps.size() == count, "the window needs {} dimensions", count);
  require(call.integers("kernel_shape", as_ints(taps)) == as_ints(taps),
          "'kernel_shape' is not that of the weights, [{}]", join(taps, ","));
  const Ints strides = call.integers_for("strides", count, 1);
  const Ints dilations = call.integers_for("dilations", count, 1);
  const std::string rule = auto_pad(call);
  const Ints edges = call.integers_for("pads", 2 * count, 0);
  require(std::ranges::all_of(edges, [](int64_t edge) { return edge >= 0; }),
          "'pads' must not be negative");
  require(rule == "NOTSET" || edges == Ints(2 * count, 0), "it has both 'pads' and 'auto_pad'");
  return mapped(sequence(std::ssize(input)), [&](int64_t i) {
    Window window{taps[i], strides.at(i), edges.at(i), edges.at(count + i), 1, dilations.at(i)};
    require(std::min<int64_t>({window.size, window.stride, window.dilation}) > 0,
            "sizes, strides and dilations must be positive");
    check_window(window);
    if (rule.starts_with("SAME"))
      split_padding(
          window,
          std::max<int64_t>(
              round_up(input[i], window.stride) - window.stride + reach_of(window) - input[i], 0),
          rule);
    return window;
  });
}

Expr convolved(C call, const Expr& x, const Expr& filter) {
  return PlainConvolution{windows_of(call, spatial(x), spatial(filter)), call.positive("group", 1)}
      .forward(x, filter);
}

Lowerings window_lowerings() {
  const auto image_dims = [](C c) { return sublist(sequence(c.in().rank()), 2); };
  return {
      {"Conv", [](C c) { return Data{with_bias(c, convolved(c, c.in(0), c.in(1)))}; }},
      {"ConvTranspose", transposed_convolution},
      {"CausalConvWithState", causal_convolution},
      {"MaxPool", max_pool},
      {"AveragePool", average_pool},
      {"LpPool", lp_pool},
      {"GlobalLpPool", lp_pool},
      {"GlobalMaxPool",
       [=](C c) { return Data{c.narrow(c.wide().reduced(Fn::Max, image_dims(c)))}; }},
      {"GlobalAveragePool", [=](C c) { return Data{c.narrow(mean_of(c.wide(), image_dims(c)))}; }},
      {"MaxUnpool", unpool},
      {"Col2Im", col2im},
  };
}

}  // namespace anygpu::onnx
