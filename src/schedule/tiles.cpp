#include "schedule/tiles.hpp"

#include <cmath>

#include "base/lists.hpp"
#include "base/text.hpp"
#include "target/cooperative_units.hpp"

namespace anygpu {
namespace {

double real(int64_t count) { return static_cast<double>(count); }

std::vector<Tile> staged_tiles(const DeviceProfile& device, Inner inner) {
  const bool on_units = Tile{.inner = inner}.on_units();
  const MatrixUnit& unit = matrix_units()[device.matrix_unit.value_or(0)];
  using Blocks = std::vector<std::pair<int64_t, int64_t>>;
  const Blocks blocks = on_units ? Blocks{{8, 16}, {8, 8}, {4, 16}, {4, 8}}
                                 : Blocks{{8, 8}, {8, 4}, {4, 4}, {2, 4}, {2, 2}};
  std::vector<Tile> tiles;
  // Of the compilers that are short of registers, those that follow our unrolling spill the largest
  // block on a cooperative unit.
  const bool may_spill = Tile{.inner = inner}.is_cooperative(device) && device.unrolled_terms < 8 &&
                         !device.unrolls_everything;
  for (const auto& [item_rows, item_columns] : sublist(blocks, may_spill ? 1 : 0)) {
    for (int64_t rows = on_units ? unit.items_down() * item_rows : 8; rows <= 256; rows *= 2) {
      for (int64_t columns = on_units ? unit.items_across() * item_columns : 8; columns <= 256;
           columns *= 2) {
        for (int64_t depth = 8; depth <= (inner == Inner::Plain ? 32 : 16); depth *= 2) {
          if (inner != Inner::Plain && item_columns < 4) continue;
          const Tile tile{rows, columns, item_rows, item_columns, depth, inner};
          const int64_t staged = (rows + columns) * depth / tile.items();
          if (tile.items() >= 64 && tile.items() <= std::min<int64_t>(device.max_group_size, 256) &&
              staged >= 4 && staged <= (on_units ? 32 : 20) &&
              tile.has_room_for(tile.staged_bytes(device), device) &&
              tile.registers() <= real(device.registers_per_item)) {
            tiles.push_back(tile);
          }
        }
      }
    }
  }
  return tiles;
}

std::vector<Tile> direct_tiles(const DeviceProfile& device) {
  const int64_t width = device.vector_width;
  // Accumulators leave room for the operands among 32 vector registers, or among 16.
  const int64_t accumulators =
      std::min<int64_t>(width >= 16 ? 24 : 12, device.registers_per_item / 8);
  std::vector<Tile> tiles;
  for (int64_t columns = 4; columns <= 4 * width; columns *= 2) {
    for (const int64_t rows : {3, 4, 5, 6, 8, 12}) {
      if (rows * ceil_div(columns, width) > accumulators) continue;
      Tile tile{rows, columns, rows, columns, 0};
      if (!device.is_cpu)
        tile.rows *= power_below(std::min(device.max_group_size, device.wavefront));
      tiles.push_back(tile);
    }
  }
  return tiles;
}

double direct_cycles(const ProductSize& size, const Tile& tile, const DeviceProfile& device) {
  const int64_t groups = size.b * ceil_div(size.m, tile.rows) * ceil_div(size.n, tile.columns);
  const int64_t vectors = ceil_div(tile.item_columns, device.vector_width);
  const int64_t sums = tile.item_rows * vectors;
  // Two multiply-adds and two loads start in a cycle, and a multiply-add takes four.
  const double step = real(std::max({sums, tile.item_rows + vectors, int64_t{8}})) / 2 +
                      0.25 * real(tile.item_rows + 2 * vectors);
  // A vector that hangs over the edge is loaded lane by lane.
  const int64_t lanes = std::min(tile.item_columns, device.vector_width);
  const double ragged = size.n % lanes == 0 ? 0 : real(tile.item_columns);
  return real(ceil_div(groups, device.compute_units)) * (real(size.k) * (step + ragged) + 50);
}

/// Groups run in waves of as many as a compute unit has registers and local memory for. A stage
/// takes the longer of their instructions together and of one group's latency. The constants are
/// fitted to the times of benchmarks/sweep_tiles.
double staged_cycles(const ProductSize& size, const Tile& tile, const DeviceProfile& device) {
  const int64_t groups = size.b * ceil_div(size.m, tile.rows) * ceil_div(size.n, tile.columns);
  const int64_t per_unit = ceil_div(groups, device.compute_units);
  const double sums = real(tile.item_rows * tile.item_columns);
  const double staged = real((tile.rows + tile.columns) * tile.depth) / real(tile.items());
  // A cooperative unit keeps whole blocks of operands, and staging them sets its pace.
  const bool is_cooperative = tile.is_cooperative(device);
  const double registers = tile.registers() + (is_cooperative ? 38 : 0);
  const auto by_registers =
      static_cast<int64_t>(real(device.registers_per_unit) / registers) / tile.items();
  const int64_t resident = std::clamp<int64_t>(
      std::min(by_registers, device.local_bytes_per_unit / tile.staged_bytes(device)), 1, 16);
  const double reads = real(tile.item_rows + tile.item_columns);
  const double widening = tile.inner == Inner::Pairs ? 4 * sums : 0;
  // Columns that come in no whole vectors are fetched one by one.
  const double ragged =
      size.n % 4 == 0 ? 0 : real(2 * tile.columns * tile.depth) / real(tile.items());
  const double upkeep = is_pipelined(tile, device) ? 15 : 57;
  const double on_units = is_cooperative ? 143 + 0.034 * real(tile.depth) * sums + 14.5 * staged
                                         : 150 + 0.18 * real(tile.depth) * sums + 4.5 * staged;
  const double instructions =
      tile.on_units() ? on_units
                      : upkeep + real(tile.depth) * (sums + 1.5 * reads) + widening + ragged;
  const double busy = instructions * real(tile.items()) / real(device.lanes_per_unit);
  const double stages = real(ceil_div(size.k, tile.depth * tile.terms_per_word()));
  const auto wave = [&](int64_t count) {
    return count == 0 ? 0
                      : stages * std::hypot(real(count) * busy, 1.4 * instructions + 255) + 3500;
  };
  return real(per_unit / resident) * wave(resident) + wave(per_unit % resident);
}

std::vector<int64_t> candidate_part_lengths(const ProductSize& size, const Tile& tile,
                                            const DeviceProfile& device) {
  std::vector<int64_t> lengths{size.k};
  if (device.is_cpu) return lengths;
  const int64_t groups = size.b * ceil_div(size.m, tile.rows) * ceil_div(size.n, tile.columns);
  for (int64_t parts = 2; parts * groups <= 16 * device.compute_units; parts += 1 + parts / 4) {
    const int64_t length = part_length_for(size, parts);
    if (length < lengths.back()) lengths.push_back(length);
  }
  return lengths;
}

struct Estimated {
  TileChoice choice;
  double seconds;
};

/// Of every other kind of block, the squarest tile with the most items.
std::vector<Tile> few_of(const std::vector<Tile>& tiles) {
  const auto kind = [](const Tile& tile) {
    return std::pair(tile.depth > 0 ? tile.item_rows : 0, tile.item_columns);
  };
  std::vector<std::pair<int64_t, int64_t>> kinds;
  for (const Tile& tile : tiles) add_once(kinds, kind(tile));
  std::vector<Tile> few;
  for (size_t i = 0; i < kinds.size(); i += 2) {
    few.push_back(std::ranges::min(tiles, {}, [&](const Tile& tile) {
      return std::tuple(kind(tile) != kinds[i],
                        std::max(tile.rows, tile.columns) / std::min(tile.rows, tile.columns),
                        -tile.items(), tile.depth);
    }));
  }
  return few;
}

std::vector<Estimated> estimated_choices(const std::vector<Tile>& tiles, const ProductSize& size,
                                         Splitting splitting, const DeviceProfile& device) {
  std::vector<Estimated> all;
  for (const Tile& tile : tiles) {
    for (const int64_t length :
         splitting == Splitting::Done ? Ints{size.k} : candidate_part_lengths(size, tile, device)) {
      all.push_back({{tile, length}, estimate_seconds(size, {tile, length}, device)});
    }
  }
  return all;
}

}  // namespace

double Tile::registers() const {
  const double sums = real(item_rows * item_columns);
  const double staged = real((rows + columns) * depth) / real(items());
  if (on_units()) return sums + staged + 48;
  return (inner == Inner::Pairs ? 2.85 : 1.85) * sums + 0.26 * staged + 29;
}

bool Tile::is_cooperative(const DeviceProfile& device) const {
  return on_units() && cooperative_unit(device.matrix_unit.value_or(0));
}

int64_t Tile::staged_bytes(const DeviceProfile& device) const {
  return 2 * 4 *
         (stage_words(rows, is_cooperative(device)) + stage_words(columns, is_cooperative(device)));
}

bool Tile::has_room_for(int64_t bytes, const DeviceProfile& device) const {
  // A cooperative unit's sums pass through local memory, eight for each item.
  const int64_t scratch = is_cooperative(device) ? items() * 8 * 4 : 0;
  // A compute unit must hold two groups, so that one works while the other waits.
  return bytes + scratch <= device.local_bytes && 2 * bytes <= device.local_bytes_per_unit;
}

std::string Tile::variant() const {
  return depth == 0 ? text("direct blocks {} wide", item_columns)
                    : text("staged blocks of {}x{}", item_rows, item_columns);
}

bool is_pipelined(const Tile& tile, const DeviceProfile& device) {
  return tile.depth > 0 && 2 * tile.depth <= device.unrolled_terms && tile.inner == Inner::Plain &&
         tile.item_rows * tile.item_columns == 64;
}

double estimate_seconds(const ProductSize& size, const TileChoice& choice,
                        const DeviceProfile& device) {
  const int64_t parts = ceil_div(size.k, choice.part_length);
  const ProductSize cut = split_size(size, choice.part_length);
  const Tile& tile = choice.tile;
  const double cycles =
      tile.depth == 0 ? direct_cycles(cut, tile, device) : staged_cycles(cut, tile, device);
  const double compute = cycles / device.cycles_per_second;
  if (device.is_cpu) return compute;
  // Tiles that are read again come partly from the cache. On matrix units, staging them is the
  // limit.
  const double width = real(bytes_of(stored_type(size.operands)));
  const double results = 4 * real(cut.b * size.m * size.n);
  const double once = width * real(size.b * size.k) * real(size.m + size.n) + results;
  const double again =
      width * real(size.b * size.k) *
      real(size.m * ceil_div(size.n, tile.columns) + size.n * ceil_div(size.m, tile.rows));
  const double memory =
      std::max(once, tile.on_units() ? 0 : again / 1.33) / device.bytes_per_second;
  const double seconds = std::cbrt(std::pow(compute, 3) + std::pow(memory, 3));
  return parts == 1 ? seconds
                    : seconds + 0.6 * device.seconds_per_launch + results / device.bytes_per_second;
}

DType stored_type(Operands operands) {
  if (operands == Operands::Int8) return DType::S8;
  if (operands == Operands::BFloat16) return DType::BF16;
  return operands == Operands::Float16 || operands == Operands::LooseFloat16 ? DType::F16
                                                                             : DType::F32;
}

Operands operands_of(const Graph& graph, Value lhs, Value rhs, Precision precision) {
  if (is_integer(graph.dtype(lhs))) return Operands::Int8;
  const DType dtype = source_type(graph, lhs);
  if (!is_half(dtype) || source_type(graph, rhs) != dtype)
    return precision == Precision::TensorFloat32 ? Operands::TensorFloat32 : Operands::Float32;
  if (dtype == DType::BF16) return Operands::BFloat16;
  return precision == Precision::Float16 ? Operands::LooseFloat16 : Operands::Float16;
}

Inner inner_for(Operands operands, const DeviceProfile& device) {
  if (operands == Operands::Int8) return has_tiles_for_bytes(device) ? Inner::Dots : Inner::Plain;
  if (device.matrix_unit && contains(matrix_units()[*device.matrix_unit].operands, operands))
    return operands == Operands::TensorFloat32 ? Inner::WideUnits : Inner::Units;
  return device.has_packed_halves && operands == Operands::LooseFloat16 ? Inner::Pairs
                                                                        : Inner::Plain;
}

ProductSize size_of(const Graph& graph, const MatrixForm& form) {
  return {form.b.size().hint(), form.m.size().hint(), form.n.size().hint(), form.k.size().hint(),
          operands_of(graph, form.rows, form.columns, form.precision)};
}

std::vector<Tile> candidate_tiles(const DeviceProfile& device, Operands operands) {
  std::vector<Tile> tiles;
  if (const Inner inner = inner_for(operands, device); inner != Inner::Plain)
    tiles = staged_tiles(device, inner);
  const auto is_trusted = [&](const Tile& tile) {
    return device.avoided.empty() || !device.avoids(tile.variant());
  };
  if (tiles.empty() && !device.is_cpu)
    tiles = filtered(staged_tiles(device, Inner::Plain), is_trusted);
  return tiles.empty() ? filtered(direct_tiles(device), is_trusted) : tiles;
}

bool has_tiles_for_bytes(const DeviceProfile& device) {
  return device.has_dot_products && !staged_tiles(device, Inner::Dots).empty();
}

Tile small_tile(const DeviceProfile& device, Operands operands) {
  const Operands taken_as = operands == Operands::Int8 ? operands : Operands::Float32;
  return std::ranges::min(candidate_tiles(device, taken_as), {}, [](const Tile& tile) {
    return std::tuple(tile.item_rows * tile.item_columns, tile.rows + tile.columns, tile.depth);
  });
}

ProductSize split_size(const ProductSize& size, int64_t part_length) {
  return {size.b * ceil_div(size.k, part_length), size.m, size.n, std::min(part_length, size.k),
          size.operands};
}

std::vector<TileChoice> ranked_choices(const ProductSize& size, Splitting splitting,
                                       const DeviceProfile& device) {
  auto all = estimated_choices(candidate_tiles(device, size.operands), size, splitting, device);
  std::ranges::stable_sort(all, {}, &Estimated::seconds);
  return mapped(all, [](const Estimated& one) { return one.choice; });
}

TileChoice choose_tile(const ProductSize& size, Splitting splitting, const DeviceProfile& device) {
  return std::ranges::min(
             estimated_choices(candidate_tiles(device, size.operands), size, splitting, device), {},
             &Estimated::seconds)
      .choice;
}

TileChoice choose_common_tile(const ProductSize& size, Splitting splitting,
                              const DeviceProfile& device) {
  const std::vector<Tile> few = few_of(candidate_tiles(device, size.operands));
  return std::ranges::min(estimated_choices(few, size, splitting, device), {}, &Estimated::seconds)
      .choice;
}

}  // namespace anygpu
