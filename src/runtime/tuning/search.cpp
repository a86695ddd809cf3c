#include "runtime/tuning/search.hpp"

#include <cmath>

namespace anygpu {
namespace {

constexpr size_t kMostTrials = 18;
/// The search ends after so many neighbours in a row that are no faster.
constexpr int kMostMisses = 6;
/// A smaller gain may be noise.
constexpr double kLeastGain = 0.01;

/// In doublings.
double distance(const Tile& a, const Tile& b) {
  double sum = 0;
  for (const auto field :
       {&Tile::rows, &Tile::columns, &Tile::item_rows, &Tile::item_columns, &Tile::depth})
    sum +=
        std::abs(std::log2(static_cast<double>(a.*field + 1) / static_cast<double>(b.*field + 1)));
  return sum;
}

int64_t groups_of(const ProductSize& size, const Tile& tile) {
  return ceil_div(size.m, tile.rows) * ceil_div(size.n, tile.columns);
}

/// The likeliest first: other numbers of parts, then the nearest tiles with as many groups in all.
std::vector<TileChoice> neighbours(const TileChoice& choice, const ProductSize& size,
                                   const DeviceProfile& device) {
  const int64_t parts = ceil_div(size.k, choice.part_length);
  const auto in_parts = [&](const Tile& tile, int64_t count) {
    return TileChoice{tile,
                      device.is_cpu ? size.k : part_length_for(size, std::max<int64_t>(count, 1))};
  };
  std::vector<TileChoice> found =
      mapped(Ints{parts * 4, parts / 4, parts * 2, parts / 2},
             [&](int64_t count) { return in_parts(choice.tile, count); });
  std::vector<Tile> tiles = candidate_tiles(device, size.operands);
  std::ranges::stable_sort(
      tiles, {}, [&](const Tile& tile) { return std::round(distance(tile, choice.tile)); });
  for (const Tile& tile : tiles) {
    found.push_back(in_parts(
        tile, parts == 1 ? 1 : parts * groups_of(size, choice.tile) / groups_of(size, tile)));
  }
  return found;
}

}  // namespace

TileChoice search_tiles(const ProductSize& size, const DeviceProfile& device,
                        const Stopwatch& time) {
  const std::vector<TileChoice> ranked = ranked_choices(size, Splitting::Allowed, device);
  std::vector<TileChoice> tried;
  TileChoice best = ranked[0];
  double least = INFINITY;
  const auto gains = [&](const TileChoice& choice) {
    tried.push_back(choice);
    const double seconds = time(choice).value_or(INFINITY);
    if (seconds >= (1 - kLeastGain) * least) return false;
    best = choice;
    least = seconds;
    return true;
  };
  for (const TileChoice& choice : ranked) {
    const auto is_alike = [&](const TileChoice& other) {
      return other.tile.variant() == choice.tile.variant();
    };
    if (std::ranges::none_of(tried, is_alike)) gains(choice);
  }
  for (int misses = 0; misses < kMostMisses && tried.size() < kMostTrials;) {
    const auto untried = filtered(neighbours(best, size, device), [&](const TileChoice& choice) {
      return !contains(tried, choice);
    });
    if (untried.empty()) break;
    misses = gains(untried[0]) ? 0 : misses + 1;
  }
  return best;
}

}  // namespace anygpu
