#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace anygpu {

/// A matrix unit that does not tell which item holds which element of a block. Its blocks come from
/// local memory and go back there, from where each item takes two rows of four sums.
struct CooperativeUnit {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t terms = 0;  ///< Of 16 bits each.
  bool takes_bfloat16 = false;

  int64_t items() const { return rows * columns / 8; }
};

/// The best first. Their shapes are NVIDIA's and AMD's, Intel's from Xe2 on, that of Intel's first
/// Arc cards, and lavapipe's.
constexpr std::array<CooperativeUnit, 7> kCooperativeUnits{{{16, 16, 16, true},
                                                            {16, 16, 16},
                                                            {8, 16, 16, true},
                                                            {8, 16, 16},
                                                            {8, 8, 16, true},
                                                            {8, 8, 16},
                                                            {8, 8, 8}}};
/// The row of the first in matrix_units().
constexpr int kFirstCooperativeUnit = 1;
constexpr int kAmdWmma = kFirstCooperativeUnit;
constexpr int kIntelXmx16 = kFirstCooperativeUnit + 2;
constexpr int kIntelXmx8 = kFirstCooperativeUnit + 4;

/// Nothing for a row of matrix_units() that is of another kind.
inline std::optional<CooperativeUnit> cooperative_unit(int row) {
  if (row < kFirstCooperativeUnit) return std::nullopt;
  return kCooperativeUnits.at(row - kFirstCooperativeUnit);
}

}  // namespace anygpu
