#include "frontends/models/darknet/layers.hpp"

#include "base/error.hpp"
#include "ops/layers.hpp"
#include "ops/movement.hpp"

namespace anygpu::darknet {
namespace {

using E = const Expr&;

PlainLayer pool(const Section& section, int64_t channels) {
  const int64_t size = section.integer("size", section.integer("stride", 1, 1), 1);
  const int64_t edges = section.integer("padding", size - 1);
  const auto window = [&](const char* axis) {
    return Window{size, stride_of(section, axis), edges / 2, edges - edges / 2};
  };
  const std::vector<Window> windows{{}, {}, window("stride_y"), window("stride_x")};
  if (section.kind == "maxpool")
    return {channels, [=](E x) { return pooled(x, Fn::Max, windows); }};
  return {channels, [=](E x) {
            return pooled(x, Fn::Add, windows) /
                   pooled(x.sliced(0, 0, 1).sliced(1, 0, 1).filled(1), Fn::Add, windows);
          }};
}

PlainLayer average(const Section& /*section*/, int64_t channels) {
  return {channels, [](E x) { return mean_of(x, {2, 3}); }};
}

PlainLayer upsample(const Section& section, int64_t channels) {
  return {channels, [times = section.integer("stride", 2, 1),
                     scale = section.real("scale", 1)](E x) { return enlarged(x, times) * scale; }};
}

PlainLayer unchanged(const Section& /*section*/, int64_t channels) {
  return {channels, [](E x) { return x; }};
}

/// Each square's pixels become channels, the place in the square outermost.
Expr squares_to_channels(E x, int64_t side) {
  const Shape in = x.shape();
  require(in.at(2) % side == 0 && in.at(3) % side == 0,
          "the stride must divide the picture's sides");
  return x.reshaped({in[0], in[1], in[2] / side, side, in[3] / side, side})
      .transposed({0, 3, 5, 1, 2, 4})
      .reshaped({in[0], in[1] * side * side, in[2] / side, in[3] / side});
}

/// [reorg] first takes its input's memory for a larger picture of fewer channels.
PlainLayer reorganise(const Section& section, int64_t channels) {
  const int64_t side = section.integer("stride", 1, 1);
  const int64_t area = side * side;
  const bool is_old = section.kind == "reorg";
  require(channels <= INT32_MAX / area && (!is_old || channels % area == 0),
          "{}: the stride does not fit {} channels", section.where, channels);
  return {channels * area, [=](E x) {
            const Shape in = x.shape();
            if (!is_old) return squares_to_channels(x, side);
            return squares_to_channels(
                       x.reshaped({in[0], in[1] / area, in.at(2) * side, in.at(3) * side}), side)
                .reshaped({in[0], in[1] * area, in[2] / side, in[3] / side});
          }};
}

PlainLayer crop(const Section& section, int64_t channels) {
  const Ints sides{section.integer("crop_height", 1, 1), section.integer("crop_width", 1, 1)};
  const bool adjusts = section.integer("noadjust", 0) == 0;
  return {channels, [=](Expr x) {
            for (const int64_t dim : {2, 3}) {
              const Size spare = x.size(dim) - sides[dim - 2];
              require(spare >= 0, "the picture is smaller than its crop");
              x = x.sliced(dim, spare / 2, spare / 2 + sides[dim - 2]);
            }
            return adjusts ? x * 2 - 1 : x;
          }};
}

PlainLayer probabilities(const Section& section, int64_t channels) {
  const int64_t groups = section.integer("groups", 1, 1);
  const double temperature = section.real("temperature", 1);
  return {
      channels, [=](E x) {
        const Size each = product(sublist(x.shape(), 1)) / groups;
        return softmax(x.reshaped({x.size(0), groups, each}) / temperature, 2).reshaped(x.shape());
      }};
}

}  // namespace

const std::map<std::string, PlainLayer (*)(const Section&, int64_t)>& plain_layers() {
  static const std::map<std::string, PlainLayer (*)(const Section&, int64_t)> table{
      {"avgpool", average},    {"contrastive", unchanged},
      {"cost", unchanged},     {"crop", crop},
      {"dropout", unchanged},  {"local_avgpool", pool},
      {"maxpool", pool},       {"reorg", reorganise},
      {"reorg3d", reorganise}, {"softmax", probabilities},
      {"upsample", upsample}};
  return table;
}

int64_t stride_of(const Section& section, const char* axis) {
  return section.integer(axis, section.integer("stride", 1, 1), 1);
}

Expr enlarged(const Expr& x, int64_t times) {
  check_shape(concat(x.shape(), {times, times}));
  const Shape shape{x.size(0), x.size(1), x.size(2) * times, x.size(3) * times};
  const Coordinates at = axes_of(shape);
  return x.with(view(x.graph(), x.value(), shape, {{at[0], at[1], at[2] / times, at[3] / times}}));
}

}  // namespace anygpu::darknet
