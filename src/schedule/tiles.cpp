#include "schedule/tiles.hpp"

#include <cmath>
#include <limits>

#include "base/numbers.hpp"

namespace anygpu {
namespace {

double real(int64_t count) { return static_cast<double>(count); }

std::vector<Tile> staged_tiles(const DeviceProfile& device) {
  std::vector<Tile> tiles;
  for (const auto& [item_rows, item_columns] : {std::pair{8, 8}, {8, 4}, {4, 4}, {2, 4}, {2, 2}}) {
    for (int64_t rows = 8; rows <= 256; rows *= 2) {
      for (int64_t columns = 8; columns <= 256; columns *= 2) {
        for (const int64_t depth : {8, 16, 32}) {
          const Tile tile{rows, columns, item_rows, item_columns, depth};
          const int64_t staged = (rows + columns) * depth / std::max<int64_t>(tile.items(), 1);
          if (tile.items() >= 64 && tile.items() <= std::min<int64_t>(device.max_group_size, 256) &&
              staged >= 4 && staged <= 20 && tile.local_bytes() <= device.local_bytes) {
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
  const int64_t accumulators = width >= 16 ? 24 : 12;
  std::vector<Tile> tiles;
  for (int64_t columns = 4; columns <= 4 * width; columns *= 2) {
    for (const int64_t rows : {3, 4, 5, 6, 8, 12}) {
      if (rows * ceil_div(columns, width) > accumulators) continue;
      Tile tile{rows, columns, rows, columns, 0};
      if (!device.is_cpu) tile.rows *= power_below(std::min<int64_t>(device.max_group_size, 64));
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

double staged_cycles(const ProductSize& size, const Tile& tile, const DeviceProfile& device) {
  const int64_t groups = size.b * ceil_div(size.m, tile.rows) * ceil_div(size.n, tile.columns);
  const int64_t per_unit = ceil_div(groups, device.compute_units);
  const int64_t sums = tile.item_rows * tile.item_columns;
  const double staged = real((tile.rows + tile.columns) * tile.depth) / real(tile.items());
  const double registers = 1.25 * real(sums) + 2 * staged + 32;
  const double resident = std::clamp(std::floor(65536 / registers / real(tile.items())), 1.0,
                                     real(std::min<int64_t>(per_unit, 16)));
  const double instructions =
      real(tile.depth) * (real(sums) + 0.8 * real(tile.item_rows + tile.item_columns)) +
      6 * staged + 20;
  const double busy = instructions * real(tile.items()) / real(device.lanes_per_unit);
  const double step = std::hypot(busy, (instructions + 500) / resident);
  const double ends = (1000 / resident) + real(tile.rows * tile.columns) / 8;
  return real(per_unit) * (real(ceil_div(size.k, tile.depth)) * step + ends);
}

}  // namespace

double estimate_seconds(const ProductSize& size, const TileChoice& choice,
                        const DeviceProfile& device) {
  const int64_t parts = ceil_div(size.k, choice.part_length);
  const ProductSize cut{size.b * parts, size.m, size.n, choice.part_length};
  const Tile& tile = choice.tile;
  const double cycles =
      tile.depth == 0 ? direct_cycles(cut, tile, device) : staged_cycles(cut, tile, device);
  const double compute = cycles / device.cycles_per_second;
  if (device.is_cpu) return compute;
  // Tiles that are read again mostly come from the cache.
  const double read =
      4 * real(size.b * size.k) *
      real(size.m * ceil_div(size.n, tile.columns) + size.n * ceil_div(size.m, tile.rows));
  const double seconds = std::max(compute, read / (2 * device.bytes_per_second));
  if (parts == 1) return seconds;
  return seconds + device.seconds_per_launch +
         8 * real(cut.b * size.m * size.n) / device.bytes_per_second;
}

int64_t Tile::local_bytes() const { return 2 * depth * (rows + columns + 2 * kTilePadding) * 4; }

std::vector<Tile> candidate_tiles(const DeviceProfile& device) {
  const std::vector<Tile> staged = device.is_cpu ? std::vector<Tile>() : staged_tiles(device);
  return staged.empty() ? direct_tiles(device) : staged;
}

Tile small_tile(const DeviceProfile& device) {
  return std::ranges::min(candidate_tiles(device), {}, [](const Tile& tile) {
    return std::tuple(tile.item_rows * tile.item_columns, tile.rows + tile.columns, tile.depth);
  });
}

std::vector<int64_t> candidate_part_lengths(const ProductSize& size, const Tile& tile,
                                            const DeviceProfile& device) {
  std::vector<int64_t> lengths{size.k};
  if (device.is_cpu) return lengths;
  const int64_t groups = size.b * ceil_div(size.m, tile.rows) * ceil_div(size.n, tile.columns);
  for (int64_t parts = 2; parts * groups <= 16 * device.compute_units; parts += 1 + parts / 4) {
    // A multiple of every depth, so that any tile can take the parts.
    const int64_t length = round_up(ceil_div(size.k, parts), 32);
    if (length < lengths.back()) lengths.push_back(length);
  }
  return lengths;
}

TileChoice choose_tile(const ProductSize& size, Splitting splitting, const DeviceProfile& device) {
  TileChoice best;
  double least = std::numeric_limits<double>::infinity();
  for (const Tile& tile : candidate_tiles(device)) {
    for (const int64_t length : candidate_part_lengths(size, tile, device)) {
      const double seconds = estimate_seconds(size, {tile, length}, device);
      if (seconds < least) {
        least = seconds;
        best = {tile, length};
      }
      if (splitting == Splitting::Done) break;
    }
  }
  return best;
}

}  // namespace anygpu
