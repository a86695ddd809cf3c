#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace anygpu {

/// What a product's operands are in memory, and how exact it must be. Sums end in float32.
enum class Operands : uint8_t {
  Float32,
  Float16,
  BFloat16,
  TensorFloat32,  ///< float32, which may be rounded to ten bits of fraction.
  LooseFloat16,   ///< float16, of which a few terms at a time may be summed in float16.
  Int8,           ///< Signed. Only these are summed in int32.
};

/// An element of a block: a row or a column of the product, and then a word along the sum or, in
/// the block of sums, a column. A word holds two 16-bit terms, or one of 32 bits.
struct BlockElement {
  int64_t position = 0;
  int64_t along = 0;
};

/// Which element of a block an item holds in each register: each bit of the two numbers that is
/// set moves it on by one step.
struct Fragment {
  std::vector<BlockElement> register_steps;
  std::vector<BlockElement> item_steps;

  int64_t registers() const { return int64_t{1} << register_steps.size(); }
  BlockElement element(int64_t item, int64_t number) const;
};

/// An instruction with which the items of a subgroup add a product of two blocks to a third.
struct MatrixUnit {
  std::string_view name;  ///< Under which a back end knows how to spell it.
  std::vector<Operands> operands;
  Fragment rows;
  Fragment columns;
  Fragment sums;  ///< float32.

  int64_t items() const { return int64_t{1} << sums.item_steps.size(); }
  /// How many items share a row of sums, and how many a column.
  int64_t items_across() const;
  int64_t items_down() const { return items() / items_across(); }
  int64_t words() const { return rows.element(items() - 1, rows.registers() - 1).along + 1; }
};

/// DeviceProfile::matrix_unit numbers them.
const std::vector<MatrixUnit>& matrix_units();
constexpr int kNvidiaMma = 0;

}  // namespace anygpu
