#pragma once

// Layers of real networks, each one product.

#include "ops/build.hpp"

namespace anygpu {

/// No taps stands for the 36 products of a Winograd layer.
struct Layer {
  int64_t batch, side, channels, features, taps;
  bool filter_gradient = false;
};

inline Graph layer_graph(const Layer& layer, DType dtype) {
  Graph g;
  const auto tensor = [&](const Shape& shape) { return g.add_parameter({dtype, shape}); };
  if (layer.taps == 0) {
    const Value tiles = tensor({36, layer.batch, layer.channels});
    const Value taps = tensor({36, layer.channels, layer.features});
    g.results = {contract(g, tiles, taps, {{0, 1, 2}, {0, 2, 3}, {0, 1, 3}}, dtype)};
    return g;
  }
  const Value x = tensor({layer.batch, layer.side, layer.side, layer.channels});
  const Window window{layer.filter_gradient ? layer.side : layer.taps, 1, layer.taps / 2,
                      layer.taps / 2};
  const Convolution forward{{0, 3, 1, 2}, {3, 2, 0, 1}, {0, 3, 1, 2}, {window, window}};
  const Convolution backward{{3, 0, 1, 2}, {3, 0, 1, 2}, {2, 3, 0, 1}, {window, window}};
  const Value other = layer.filter_gradient
                          ? tensor({layer.batch, layer.side, layer.side, layer.features})
                          : tensor({layer.taps, layer.taps, layer.channels, layer.features});
  g.results = {convolve(g, x, other, layer.filter_gradient ? backward : forward, dtype)};
  return g;
}

inline std::vector<Layer> real_layers() {
  return {{1, 64, 4096, 4096, 1},       {8, 224, 64, 64, 3},           {8, 56, 256, 256, 3},
          {8, 28, 512, 512, 3},         {8, 14, 512, 512, 3},          {8, 224, 3, 64, 3},
          {8, 1, 25088, 4096, 1},       {16, 112, 32, 64, 1},          {16, 14, 512, 512, 1},
          {16, 7, 1024, 1024, 1},       {64, 56, 64, 256, 1},          {32, 12, 32, 32, 5},
          {16, 112, 32, 64, 1, true},   {16, 14, 512, 512, 1, true},   {64, 28, 128, 128, 3, true},
          {32, 12, 32, 32, 5, true},    {1568, 1, 256, 256, 0},        {392, 1, 512, 512, 0},
          {128, 1, 512, 512, 0},        {25088, 1, 64, 64, 0},         {4096, 1, 768, 768, 1},
          {64, 1, 256, 1024, 1},        {4096, 1, 768, 3072, 1},       {4096, 1, 3072, 768, 1},
          {4096, 1, 768, 768, 1, true}, {4096, 1, 768, 3072, 1, true}, {64, 14, 256, 256, 3},
          {64, 7, 512, 512, 3},         {64, 14, 1024, 256, 1},        {64, 14, 256, 256, 3, true}};
}

}  // namespace anygpu
