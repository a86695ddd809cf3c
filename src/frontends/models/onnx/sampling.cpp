// Reading images between their pixels, at places that a tensor holds.
#include "frontends/models/onnx/call.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;

/// Along one dimension of an image: whole positions (as floats) and their weights, both as
/// [images, 1, points, taps].
struct Taps {
  Expr places;
  Expr weights;
};

Taps taps_around(const Expr& given, const std::string& mode) {
  const Expr at = unsqueezed(given, 3);
  if (mode == "nearest") return {apply(Fn::RoundEven, {at}), at.filled(1)};
  const bool is_cubic = mode.ends_with("cubic");
  const Expr offsets =
      at.padded(3, 0, is_cubic ? 3 : 1).positions(3).to(at.dtype()) - (is_cubic ? 1 : 0);
  const Expr places = apply(Fn::Floor, {at}) + offsets;
  const Expr gap = magnitude(places - at);
  if (!is_cubic) return {places, 1 - gap};
  return {places, where(gap <= 1, (1.25 * gap - 2.25) * gap * gap + 1,
                        3 - ((gap - 5) * gap + 8) * gap * 0.75)};
}

Taps zero_outside(const Taps& taps, int64_t size) {
  return {taps.places,
          where((taps.places >= 0) & (taps.places < static_cast<double>(size)), taps.weights, 0)};
}

/// Gives [images, channels, points]. `images` (s32) says which of the batch each one is.
Expr sampled(const Expr& x, const Expr& images, const std::vector<Taps>& all,
             Fn combine = Fn::Add) {
  const auto count = std::ssize(all);
  Shape shape{images.elements(), x.size(1), all.at(0).places.size(2)};
  for (const Taps& taps : all) shape.push_back(taps.places.size(3));
  check_shape(shape);
  if (product(shape) == 0) return x.with(splat(x.graph(), {x.dtype()}, sublist(shape, 0, 3)));
  Addressing points(x.shape(), shape);
  points.look_up(0, along(images, 0, 3 + count));
  points.run_along(1, 1);
  Expr weight = x.with(splat(x.graph(), Scalar::of(x.dtype(), 1), {}));
  for (int64_t i = 0; i < count; ++i) {
    const auto in_place = [&](const Expr& one) {
      return one.reshaped(concat(concat(sublist(one.shape(), 0, 3), Shape(i, 1)),
                                 concat({one.size(3)}, Shape(count - i - 1, 1))));
    };
    points.look_up(2 + i, in_place(all[i].places.to(DType::S32)));
    weight = weight * in_place(all[i].weights.to(x.dtype()));
  }
  return weighted_taps(points.take(x), weight)
      .reduced(combine, sublist(sequence(3 + count), 3))
      .reshaped(sublist(shape, 0, 3));
}

Expr as_float(const Expr& x) { return x.to(x.dtype() == DType::F64 ? DType::F64 : DType::F32); }

Data grid_sample(C call) {
  const Expr x = as_float(call.in());
  const Expr grid = as_float(call.of_rank(1, x.rank()));
  const int64_t count = x.rank() - 2;
  require(count > 0 && grid.shape().back() == count && grid.size(0) == x.size(0),
          "the grid does not fit the input");
  const std::string mode =
      call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  for (const char* word : {"bilinear", "bicubic"})
    call.require_choice_in_opsets("mode", word, 16, 19);
  for (const char* word : {"linear", "cubic"}) call.require_choice_in_opsets("mode", word, 20);
  const std::string padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const double margin = call.flag("align_corners") ? 0 : 0.5;
  const auto all = mapped(sequence(count), [&](int64_t i) {
    const auto last = static_cast<double>(x.size(2 + i) - 1);
    const double span = last + 2 * margin;
    const auto inside = [&](const Expr& at) {
      if (padding == "zeros") return at;
      const Expr mirrored =
          span > 0 ? span - magnitude(magnitude(at + margin) % (2 * span) - span) - margin : at;
      return smaller(larger(padding == "border" ? at : mirrored, 0), last);
    };
    const Expr at =
        (reshaped(grid.sliced(count + 1, count - 1 - i, count - i), {x.size(0), 1, -1}) + 1) *
            (span / 2) -
        margin;
    const Taps taps = taps_around(mode.ends_with("cubic") ? at : inside(at), mode);
    return zero_outside({inside(taps.places), taps.weights}, x.size(2 + i));
  });
  return {call.narrow(
      sampled(x, x.positions(0), all)
          .reshaped(concat(sublist(x.shape(), 0, 2), sublist(grid.shape(), 1, count + 1))))};
}

Data affine_grid(C call) {
  const Expr theta = as_float(call.of_rank(0, 3));
  const Shape image = as_shape(sublist(call.known_integers(1), 2));
  const auto count = std::ssize(image);
  require(theta.size(1) == count && theta.size(2) == count + 1, "the matrices do not fit the size");
  const Shape shape = concat(concat({theta.size(0)}, image), {count});
  const auto column = [&](int64_t i) {
    return theta.sliced(2, i, i + 1).reshaped(concat(concat({shape[0]}, Shape(count, 1)), {count}));
  };
  Expr grid = column(count).spread(shape);
  for (int64_t i = 0; i < count; ++i) {
    const Expr at = grid.positions(count - i).to(theta.dtype());
    const auto size = static_cast<double>(shape[count - i]);
    grid = grid + column(i) * ((call.flag("align_corners") ? 2 * at / std::max(size - 1, 1.0)
                                                           : (2 * at + 1) / size) -
                               1);
  }
  return {call.narrow(grid)};
}

/// Each bin has a grid of samples. Where regions differ in their grids, all get the largest.
Data roi_align(C call) {
  const Expr x = as_float(call.of_rank(0, 4));
  const int64_t count = call.of_rank(1, 2).size(0);
  const Shape bins{call.positive("output_height", 1), call.positive("output_width", 1)};
  if (count == 0) return {call.number(0, call.in().dtype(), {0, x.size(1), bins[0], bins[1]})};
  const bool is_shifted =
      call.opset() >= 16 && call.choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Expr boxes =
      call.in(1).to(x.dtype()) * call.real("spatial_scale", 1) - (is_shifted ? 0.5 : 0);
  require(boxes.size(1) == 4, "a region has four numbers");
  call.of_length(2, count);
  const int64_t ratio = call.integer("sampling_ratio", 0);
  require(ratio >= 0, "'sampling_ratio' must not be negative");
  Exprs
      places;  // As [regions, rows of bins, columns of bins, rows of samples, columns of samples].
  Expr is_sample = call.number(1, DType::Pred);
  for (int64_t i = 0; i < 2; ++i) {
    const Expr start = along(boxes.sliced(1, 1 - i, 2 - i), 0, 5);
    const Expr length = along(boxes.sliced(1, 3 - i, 4 - i), 0, 5) - start;
    const Expr bin = (is_shifted ? length : larger(length, 1)) / static_cast<double>(bins[i]);
    const Expr samples =
        ratio > 0 ? bin.filled(static_cast<double>(ratio)) : apply(Fn::Ceil, {bin});
    const int64_t most =
        ratio > 0 ? ratio
                  : std::max<int64_t>(call.known(samples.reduced(Fn::Max, {0}).to(DType::S32)), 1);
    const auto counting = [&](int64_t size, int64_t dim) {
      return along(call.number(0, DType::S32, {size}).positions(0), dim, 5).to(x.dtype());
    };
    places.push_back(start + bin * (counting(bins[i], 1 + i) +
                                    (counting(most, 3 + i) + 0.5) / larger(samples, 1)));
    is_sample = is_sample & (counting(most, 3 + i) < samples);
  }
  const Shape shape = (places[0] + places[1]).shape();
  const auto all = mapped(sequence(2), [&](int64_t i) {
    const Expr at = reshaped(places[i].spread(shape), {count, 1, -1});
    const auto size = static_cast<double>(x.size(2 + i));
    const Taps taps = taps_around(smaller(larger(at, 0), size - 1), "linear");
    return Taps{taps.places, where(unsqueezed((at >= -1) & (at <= size), 3), taps.weights, 0)};
  });
  call.refuse_where((call.in(2) < 0) | (call.in(2) >= static_cast<double>(x.size(0))),
                    "a batch index is out of range");
  const bool is_mean = call.choice("mode", {"avg", "max"}) == "avg";
  const Expr values = sampled(x, call.in(2), all, is_mean ? Fn::Add : Fn::Max)
                          .reshaped(concat({count, x.size(1)}, sublist(shape, 1)));
  const Expr counts = unsqueezed(is_sample, 1).to(x.dtype()).reduced(Fn::Add, {4, 5});
  const Expr total = where(unsqueezed(is_sample, 1), values, is_mean ? 0 : -INFINITY)
                         .reduced(is_mean ? Fn::Add : Fn::Max, {4, 5});
  return {call.narrow(where(counts > 0, is_mean ? total / counts : total, 0)
                          .reshaped({count, x.size(1), bins[0], bins[1]}))};
}

Data deformable_convolution(C call) {
  const Expr x = as_float(call.in());
  const Expr filter = as_float(call.of_rank(1, x.rank()));
  const int64_t count = x.rank() - 2;
  const Shape taps = sublist(filter.shape(), 2);
  const Shape result = sublist(call.of_rank(2, x.rank()).shape(), 2);
  const std::vector<Window> windows = windows_of(call, sublist(x.shape(), 2), taps);
  const int64_t images = x.size(0) * call.positive("offset_group", 1);
  const Expr offsets =
      as_float(call.in(2)).reshaped(concat(concat(concat({images}, taps), {count}), result));
  const auto all = mapped(sequence(count), [&](int64_t i) {
    const Expr own = offsets.sliced(1 + count, i, i + 1);
    const Expr plain = own.positions(2 + count + i) * static_cast<double>(windows[i].stride) +
                       own.positions(1 + i) * static_cast<double>(windows[i].dilation) -
                       static_cast<double>(windows[i].pad_low);
    return zero_outside(
        taps_around(reshaped(own + plain.to(own.dtype()), {images, 1, -1}), "linear"),
        x.size(2 + i));
  });
  const Expr grouped = reshaped(x, concat({images, -1}, sublist(x.shape(), 2)));
  Expr columns = sampled(grouped, grouped.positions(0), all);
  if (call.has(4)) columns = columns * reshaped(as_float(call.in(4)), {images, 1, -1});
  const int64_t groups = call.positive("group", 1);
  const Expr sums =
      contracted(reshaped(columns, {x.size(0), groups, -1, product(result)}), "ngkp",
                 reshaped(filter, {groups, filter.size(0) / groups, -1}), "gmk", "ngmp")
          .reshaped(concat({x.size(0), filter.size(0)}, result));
  return {call.narrow(call.has(3) ? sums + along(as_float(call.in(3)), 1, x.rank()) : sums)};
}

}  // namespace

Lowerings resampling_lowerings() {
  return {{"Resize", resized},         {"Upsample", resized},
          {"GridSample", grid_sample}, {"AffineGrid", affine_grid},
          {"RoiAlign", roi_align},     {"DeformConv", deformable_convolution}};
}

}  // namespace anygpu::onnx
