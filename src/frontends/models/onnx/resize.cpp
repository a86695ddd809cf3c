// Resize and Upsample, an axis at a time. Each result's taps and weights are worked out beforehand.
#include "frontends/models/onnx/call.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;

constexpr double kMostTaps = 1 << 24;

struct ResizedAxis {
  int64_t dim = 0;
  double from = 0;
  double to = 0;
  double scale = 1;
  double start = 0;  ///< Of the region of interest.
  double end = 1;

  double source(double at, const std::string& rule) const {
    const double length = scale * from;
    const double centred = (at + 0.5) / scale - 0.5;
    if (rule == "asymmetric") return at / scale;
    if (rule == "align_corners") return to == 1 ? 0 : at * (from - 1) / (to - 1);
    if (rule == "tf_half_pixel_for_nn") return centred + 0.5;
    if (rule == "pytorch_half_pixel") return to > 1 ? centred : 0;
    if (rule == "half_pixel_symmetric") return centred + from / 2 * (1 - to / length);
    if (rule == "tf_crop_and_resize")
      return (start + (end - start) * (to == 1 ? 0.5 : at / (to - 1))) * (from - 1);
    return centred;
  }
};

std::vector<ResizedAxis> resized_axes(C call) {
  const Expr x = call.in();
  const Ints dims = from_front(call.integers("axes", sequence(x.rank())), x.rank());
  const size_t scales_at = call.op.type == "Upsample" || call.opset() < 11 ? 1 : 2;
  const auto numbers = [&](size_t input) {
    return call.has(input) && call.in(input).elements() > 0 ? call.known_reals(input)
                                                            : std::vector<double>();
  };
  const std::vector<double> sizes = numbers(3);
  std::vector<double> scales =
      call.has_attribute("scales") ? call.attribute("scales").reals : numbers(scales_at);
  require(sizes.empty() != scales.empty(), "it needs either scales or sizes");
  require(sizes.size() + scales.size() == dims.size(), "it needs {} scales or sizes, and has {}",
          dims.size(), sizes.size() + scales.size());
  const std::string policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (!sizes.empty()) {
    scales = mapped(sequence(std::ssize(dims)),
                    [&](int64_t i) { return sizes.at(i) / static_cast<double>(x.size(dims[i])); });
    if (policy != "stretch" && !scales.empty())
      std::ranges::fill(
          scales, policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales));
  }
  const bool crops = call.has_attribute("coordinate_transformation_mode") &&
                     call.attribute("coordinate_transformation_mode").strings ==
                         std::vector<std::string>{"tf_crop_and_resize"};
  const std::vector<double> region = crops ? numbers(1) : std::vector<double>();
  return mapped(sequence(std::ssize(dims)), [&](int64_t i) {
    ResizedAxis one{dims[i], static_cast<double>(x.size(dims[i]))};
    one.scale = one.from == 0 ? 1 : scales.at(i);
    // A float's rounding must not take a whole size to the one below.
    one.to = sizes.empty() ? std::floor(static_cast<float>(one.scale * one.from))
                           : std::round(one.scale * one.from);
    require(one.scale > 0 && one.to <= kMostTaps, "it cannot scale by {}", one.scale);
    if (!region.empty())
      std::tie(one.start, one.end) = std::pair(region.at(i), region.at(dims.size() + i));
    require(std::abs(one.start) + std::abs(one.end) <= kMostTaps,
            "the region of interest is too large");
    return one;
  });
}

/// A place that is on a pixel, or halfway between two, must not leave it for a rounded quotient.
double snapped(double at) {
  const double near = std::round(2 * at) / 2;
  return std::abs(at - near) <= 1e-14 * std::max(std::abs(at), 1.0) ? near : at;
}

double nearest(double at, const std::string& rule) {
  if (rule == "floor") return std::floor(at);
  if (rule == "ceil") return std::ceil(at);
  return rule == "round_prefer_floor" ? std::ceil(at - 0.5) : std::floor(at + 0.5);
}

Expr nearest_elements(C call, const Expr& x, const ResizedAxis& axis,
                      const std::vector<double>& sources, const std::string& rule) {
  const auto picked =
      mapped(sources, [&](double at) { return std::clamp(nearest(at, rule), 0.0, axis.from - 1); });
  const auto times = static_cast<int64_t>(axis.to / axis.from);
  Shape shape = x.shape();
  shape[axis.dim] = std::ssize(picked);
  const auto is_repeated = [&](int64_t i) { return static_cast<int64_t>(picked[i]) == i / times; };
  if (times == 0 || !std::ranges::all_of(sequence(std::ssize(picked)), is_repeated)) {
    return x.taken(axis.dim, along(call.table({DType::S32, {std::ssize(picked)}}, picked), axis.dim,
                                   x.rank()));
  }
  check_shape(shape);
  Coordinates at = axes_of(shape);
  at[axis.dim] = at[axis.dim] / times;
  return x.with(view(call.graph(), x.value(), shape, {at}));
}

Expr interpolated(C call, const Expr& x, const ResizedAxis& axis,
                  const std::vector<double>& sources, bool is_cubic) {
  const double a = call.real("cubic_coeff_a", -0.75);
  const auto filter = [&](double gap) {
    if (!is_cubic) return std::max(1 - gap, 0.0);
    if (gap <= 1) return ((a + 2) * gap - (a + 3)) * gap * gap + 1;
    return gap < 2 ? ((gap - 5) * gap + 8) * gap * a - 4 * a : 0;
  };
  const double squeeze = call.flag("antialias") ? std::min(axis.scale, 1.0) : 1;
  const double reach = std::ceil((is_cubic ? 2 : 1) / squeeze);
  require(2 * reach * std::max(axis.to, 1.0) <= kMostTaps, "it needs too many taps");
  const auto taps = static_cast<int64_t>(2 * reach);
  const bool excludes_outside = call.flag("exclude_outside");
  std::vector<double> places;
  std::vector<double> weights;
  for (const double at : sources) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double place = std::floor(at) + 1 - reach + static_cast<double>(tap);
      places.push_back(std::clamp(place, 0.0, axis.from - 1));
      weights.push_back(
          excludes_outside && place != places.back() ? 0 : filter(std::abs(place - at) * squeeze));
    }
    const auto own = std::span(weights).last(taps);
    const double total = std::reduce(own.begin(), own.end());
    for (double& weight : own) weight /= total == 0 ? 1 : total;
  }
  const auto column = [&](DType dtype, const std::vector<double>& all) {
    return call.table(
        {dtype, concat({std::ssize(sources), taps}, Shape(x.rank() - axis.dim - 1, 1))}, all);
  };
  const Expr terms =
      weighted_taps(unsqueezed(x, axis.dim)
                        .taken(axis.dim + 1, with_rank(column(DType::S32, places), x.rank() + 1)),
                    with_rank(column(x.dtype(), weights), x.rank() + 1));
  return squeezed(terms.reduced(Fn::Add, {axis.dim + 1}), axis.dim + 1);
}

}  // namespace

Data resized(C call) {
  const bool is_old = call.op.type == "Upsample" || call.opset() < 11;
  const std::string mode = call.choice("mode", {"nearest", "linear", "cubic", "bilinear"});
  call.require_choice_in_opsets("mode", "cubic", 11);
  call.require_choice_in_opsets("mode", "bilinear", 1, 10);
  call.require_choice_in_opsets("coordinate_transformation_mode", "half_pixel_symmetric", 19);
  const std::string rule = is_old
                               ? "asymmetric"
                               : call.choice("coordinate_transformation_mode",
                                             {"half_pixel", "half_pixel_symmetric",
                                              "pytorch_half_pixel", "align_corners", "asymmetric",
                                              "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const std::string rounding =
      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const DType dtype = call.in().dtype();
  Expr x = mode == "nearest" ? call.in() : call.in().to(dtype == DType::F64 ? dtype : DType::F32);
  Expr is_outside = call.number(0, DType::Pred);
  for (const ResizedAxis& axis : resized_axes(call)) {
    if (axis.from == 0 || (axis.scale == 1 && axis.start == 0 && axis.end == 1)) continue;
    const auto sources = mapped(sequence(static_cast<int64_t>(axis.to)), [&](int64_t i) {
      return snapped(axis.source(static_cast<double>(i), rule));
    });
    const std::string old_rounding = axis.scale < 1 ? "ceil" : "floor";
    x = mode == "nearest"
            ? nearest_elements(call, x, axis, sources, is_old ? old_rounding : rounding)
            : interpolated(call, x, axis, sources, mode == "cubic");
    const auto beyond =
        mapped(sources, [&](double at) { return at < 0 || at > axis.from - 1 ? 1.0 : 0.0; });
    if (rule == "tf_crop_and_resize")
      is_outside = is_outside | along(call.table({DType::Pred, {std::ssize(beyond)}}, beyond),
                                      axis.dim, x.rank());
  }
  if (rule == "tf_crop_and_resize")
    x = where(is_outside, call.number(call.real("extrapolation_value", 0), x.dtype()), x);
  return {call.narrow(is_integer(dtype) && is_float(x.dtype()) ? apply(Fn::RoundEven, {x}) : x)};
}

}  // namespace anygpu::onnx
