#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <vector>

namespace anygpu {

using Ints = std::vector<int64_t>;

constexpr int64_t floor_div(int64_t a, int64_t positive) {
  return a / positive - (a % positive < 0 ? 1 : 0);
}
constexpr int64_t ceil_div(int64_t a, int64_t positive) { return -floor_div(-a, positive); }
constexpr int64_t round_up(int64_t a, int64_t step) { return ceil_div(a, step) * step; }

/// The nearest powers of two, at least 1.
constexpr int64_t power_below(int64_t a) {
  return a < 1 ? 1 : static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(a)));
}
constexpr int64_t power_above(int64_t a) { return a <= 1 ? 1 : 2 * power_below(a - 1); }

inline int64_t product(const Ints& factors) {
  int64_t result = 1;
  for (const int64_t factor : factors) result *= factor;
  return result;
}

/// 0, 1, ..., count - 1.
inline Ints sequence(int64_t count) {
  Ints numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace anygpu
