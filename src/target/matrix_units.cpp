#include "target/matrix_units.hpp"

#include <algorithm>

#include "target/cooperative_units.hpp"

namespace anygpu {
namespace {

/// Its sums are laid out as they come from local memory. Its operands have no layout.
MatrixUnit as_row(const CooperativeUnit& unit) {
  MatrixUnit row{.name = "cooperative",
                 .operands = {Operands::Float16, Operands::LooseFloat16},
                 .sums = {.register_steps = {{0, 1}, {0, 2}, {1, 0}}}};
  if (unit.takes_bfloat16) row.operands.push_back(Operands::BFloat16);
  for (int64_t step = 4; step < unit.columns; step *= 2) row.sums.item_steps.push_back({0, step});
  for (int64_t step = 2; step < unit.rows; step *= 2) row.sums.item_steps.push_back({step, 0});
  return row;
}

}  // namespace

BlockElement Fragment::element(int64_t item, int64_t number) const {
  BlockElement at;
  const auto walk = [&](int64_t bits, const std::vector<BlockElement>& steps) {
    for (const BlockElement& step : steps) {
      if (bits % 2 == 1) at = {at.position + step.position, at.along + step.along};
      bits /= 2;
    }
  };
  walk(item, item_steps);
  walk(number, register_steps);
  return at;
}

int64_t MatrixUnit::items_across() const {
  return int64_t{1} << std::ranges::count(sums.item_steps, 0, &BlockElement::position);
}

const std::vector<MatrixUnit>& matrix_units() {
  using enum Operands;
  static const auto* const table = [] {
    auto* rows = new std::vector<MatrixUnit>{
        // NVIDIA's, from compute capability 8.0 on: 16 rows by 8 columns, over eight words.
        {.name = "mma",
         .operands = {Float16, BFloat16, TensorFloat32, LooseFloat16},
         .rows = {{{8, 0}, {0, 4}}, {{0, 1}, {0, 2}, {1, 0}, {2, 0}, {4, 0}}},
         .columns = {{{0, 4}}, {{0, 1}, {0, 2}, {1, 0}, {2, 0}, {4, 0}}},
         .sums = {{{0, 1}, {8, 0}}, {{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}}}}};
    for (const CooperativeUnit& unit : kCooperativeUnits) rows->push_back(as_row(unit));
    return rows;
  }();
  return *table;
}

}  // namespace anygpu
