#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

namespace anygpu::lazy {

/// A number of the host program's.
using Number = std::variant<int64_t, double>;

/// Bytes that never change: on the device, or still to be computed.
struct Content;

/// A framework's storage. Writing to it replaces its content.
struct Cell {
  std::shared_ptr<Content> content;
  int64_t bytes = 0;
};

/// What an op does to the cells that it is given, for any values in them.
struct Recipe;

/// A stream of random numbers.
struct Generator {
  int64_t seed = 0;
  int64_t counter = 0;
};

/// What the cells held, and where the tape stood, when a recipe began to be written down.
struct Capture {
  std::vector<std::shared_ptr<Content>> before;
  size_t first_step = 0;
  size_t first_place = 0;
  int64_t reads = 0;
};

}  // namespace anygpu::lazy
