#include "frontends/torch/aten/call.hpp"
#include "ops/layers.hpp"
#include "ops/movement.hpp"
#include "ops/pooling.hpp"

// Convolutions and pooling.

namespace anygpu::aten {
namespace {

PlainConvolution convolution_of(const Call& call) {
  const Shape taps = sublist(call.shape("weight"), 2);
  PlainConvolution how{{}, call.integer("groups"), call.precision()};
  for (size_t i = 0; i < taps.size(); ++i) {
    const auto along = [&](const char* argument) {
      return call.integers(argument, taps.size())[i];
    };
    require(along("padding") >= 0, "negative padding is not supported");
    how.windows.push_back(
        {taps[i], along("stride"), along("padding"), along("padding"), 1, along("dilation")});
  }
  return how;
}

Shape with_channels(int64_t channels, size_t rank) {
  return concat({1, channels}, Shape(rank - 2, 1));
}

/// An output padding may reach so far that one window more would fit.
Expr cut_to(Expr x, const Shape& shape) {
  for (int64_t dim = 2; dim < std::ssize(shape); ++dim) x = x.sliced(dim, 0, shape[dim]);
  return x;
}

Exprs convolution(Call& call) {
  const PlainConvolution how = convolution_of(call);
  const Expr x = call.tensor("input");
  const Expr filter = call.tensor("weight");
  require(x.dtype() == filter.dtype(), "the input is {} and the weight {}", name(x.dtype()),
          name(filter.dtype()));
  const Shape shape = call.result().shape;
  const Expr sums =
      call.flag("transposed") ? how.input_gradient(x, filter, shape) : how.forward(x, filter);
  if (!call.has("bias")) return {sums};
  return {sums +
          call.tensor("bias").to(sums.dtype()).reshaped(with_channels(shape[1], shape.size()))};
}

Exprs convolution_gradients(Call& call) {
  const PlainConvolution how = convolution_of(call);
  const Expr back = call.tensor("grad_output");
  const Ints wanted = call.integers("output_mask");
  const bool is_transposed = call.flag("transposed");
  Exprs gradients;
  if (wanted.at(0) != 0) {
    const Expr filter = call.tensor("weight");
    const Shape input = call.shape("input");
    gradients.push_back(is_transposed ? cut_to(how.forward(back, filter), input)
                                      : how.input_gradient(back, filter, input));
  }
  if (wanted.at(1) != 0) {
    const Expr x = call.tensor("input");
    gradients.push_back(is_transposed ? how.filter_gradient(x, back)
                                      : how.filter_gradient(back, x));
  }
  if (wanted.at(2) != 0)
    gradients.push_back(
        call.wide("grad_output").reduced(Fn::Add, other_dims(std::ssize(back.shape()), {1})));
  return gradients;
}

/// A pooling's windows, one for each dimension of the input.
struct Pooling {
  explicit Pooling(const Call& call)
      : input(call.shape()),
        pooled(call.has("grad_output") ? call.shape("grad_output") : call.result().shape),
        spatial(call.name().find("3d") != std::string::npos ? 3 : 2),
        windows(input.size() - spatial) {
    const Ints sizes = call.integers("kernel_size", spatial);
    const Ints strides = call.integers("stride").empty() ? sizes : call.integers("stride", spatial);
    const Ints dilations =
        call.has("dilation") ? call.integers("dilation", spatial) : Ints(spatial, 1);
    const Ints edges = call.integers("padding", spatial);
    for (size_t i = 0; i < spatial; ++i) {
      const size_t dim = windows.size();
      const int64_t reach = (pooled[dim] - 1) * strides[i] + (sizes[i] - 1) * dilations[i] + 1;
      windows.push_back(
          {sizes[i], strides[i], edges[i], reach - edges[i] - input[dim], 1, dilations[i]});
    }
  }

  /// Each element's position in its image.
  Expr positions(Graph& graph) const {
    const size_t first = input.size() - spatial;
    return {graph, iota(graph, {DType::S32, input},
                        flatten(sublist(axes_of(input), first), sublist(input, first)))};
  }

  /// What each window's sum is divided by.
  Expr divisors(const Call& call, const Expr& like) const {
    if (call.has("divisor_override")) {
      require(call.flag("divisor_override"), "divisor must be not zero");
      return like.filled(static_cast<double>(call.integer("divisor_override")));
    }
    return window_counts(like, windows, mapped(sequence(std::ssize(input)), [&](int64_t dim) {
                           const int64_t margin =
                               call.flag("count_include_pad") ? windows[dim].pad_low : Size(0);
                           return Range{-margin, input[dim] - 1 + margin};
                         }));
  }

  Shape input;
  Shape pooled;
  size_t spatial;
  std::vector<Window> windows;
};

Exprs max_pool(Call& call) {
  const Pooling pooling(call);
  return largest_in_windows(call.wide(), pooling.positions(call.graph()), pooling.windows);
}

Exprs max_pool_gradient(Call& call) {
  const Pooling pooling(call);
  Graph& graph = call.graph();
  const auto covering = [&](const Expr& pooled) {
    return pooled.with(covering_windows(graph, pooled.value(), pooling.windows, pooling.input));
  };
  const Expr shares = covering(call.wide("grad_output"));
  const Expr own = with_rank(pooling.positions(graph), std::ssize(shares.shape()));
  const Expr hits = where(equal(covering(call.tensor("indices").to(DType::S32)), own), shares, 0);
  return {hits.with(sum(graph, hits.value(), sequence(std::ssize(pooling.input))))};
}

Exprs average_pool(Call& call) {
  const Pooling pooling(call);
  const Expr sums = pooled(call.wide(), Fn::Add, pooling.windows);
  return {sums / pooling.divisors(call, sums)};
}

Exprs average_pool_gradient(Call& call) {
  const Pooling pooling(call);
  const Expr back = call.wide("grad_output");
  const Value shares = covering_windows(call.graph(), (back / pooling.divisors(call, back)).value(),
                                        pooling.windows, pooling.input);
  return {back.with(sum(call.graph(), shares, sequence(std::ssize(pooling.input))))};
}

}  // namespace

Lowerings window_lowerings() {
  Lowerings table{{"convolution", convolution}, {"convolution_backward", convolution_gradients}};
  for (const int dims : {2, 3}) {
    table.emplace(text("max_pool{}d_with_indices", dims), max_pool);
    table.emplace(text("max_pool{}d_with_indices_backward", dims), max_pool_gradient);
    table.emplace(text("avg_pool{}d", dims), average_pool);
    table.emplace(text("avg_pool{}d_backward", dims), average_pool_gradient);
  }
  return table;
}

}  // namespace anygpu::aten
