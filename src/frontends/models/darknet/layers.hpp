// The layers that have no weights, and read only the layer before them.
#pragma once

#include "frontends/models/darknet/config.hpp"
#include "ops/expression.hpp"

namespace anygpu::darknet {

struct PlainLayer {
  int64_t channels = 0;
  std::function<Expr(const Expr&)> write;
};

/// By kind. Each takes its section, and the channels of its input.
const std::map<std::string, PlainLayer (*)(const Section&, int64_t)>& plain_layers();

/// `axis` is "stride_x" or "stride_y".
int64_t stride_of(const Section& section, const char* axis);

/// Each pixel so many times across and down.
Expr enlarged(const Expr& x, int64_t times);

}  // namespace anygpu::darknet
