#pragma once

#include <functional>
#include <vector>

#include "target/device_profile.hpp"

namespace anygpu {

struct ProductSize {
  int64_t b = 1, m = 1, n = 1, k = 1;
  auto operator<=>(const ProductSize&) const = default;
};

/// The parameters of the contraction template.
struct Tile {
  int64_t rows = 1;  ///< The block of results that a group computes.
  int64_t columns = 1;
  int64_t item_rows = 1;  ///< The share of it that an item keeps in registers.
  int64_t item_columns = 1;
  int64_t depth = 0;  ///< Terms staged in local memory at a time; 0 reads operands directly.

  int64_t items() const { return rows / item_rows * (columns / item_columns); }
  int64_t local_bytes() const;
  bool operator==(const Tile&) const = default;
};

/// Floats between rows of a staged tile, so that a transposing write meets no bank twice.
constexpr int64_t kTilePadding = 4;

struct TileChoice {
  Tile tile;
  int64_t part_length = 0;  ///< Less than k if the sum should be split.
};

enum class Splitting : uint8_t { Allowed, Done };

using TileChooser = std::function<TileChoice(const ProductSize&, Splitting)>;

/// Every tile worth trying that fits the device.
std::vector<Tile> candidate_tiles(const DeviceProfile& device);

/// The one tile of all small products whose sizes come at run time. It is quick to build.
Tile small_tile(const DeviceProfile& device);

/// Every length of part worth trying with the tile, from k down.
std::vector<int64_t> candidate_part_lengths(const ProductSize& size, const Tile& tile,
                                            const DeviceProfile& device);

/// The cost model.
double estimate_seconds(const ProductSize& size, const TileChoice& choice,
                        const DeviceProfile& device);

/// The candidate that the cost model expects to be fastest.
TileChoice choose_tile(const ProductSize& size, Splitting splitting, const DeviceProfile& device);

}  // namespace anygpu
