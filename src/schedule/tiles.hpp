#pragma once

#include <functional>
#include <vector>

#include "ir/contraction.hpp"
#include "target/device_profile.hpp"
#include "target/matrix_units.hpp"

namespace anygpu {

struct ProductSize {
  int64_t b = 1, m = 1, n = 1, k = 1;
  Operands operands = Operands::Float32;
  auto operator<=>(const ProductSize&) const = default;
};

DType stored_type(Operands operands);
/// Both operands must be of one 16-bit type to count as such. Integers that reach a tile are bytes.
Operands operands_of(const Graph& graph, Value lhs, Value rhs, Precision precision);
ProductSize size_of(const Graph& graph, const MatrixForm& form);

/// What multiplies a tile's staged words. Tuning results store the number.
enum class Inner : uint8_t { Plain, Units, WideUnits, Pairs, Dots };

/// The fastest that the device has for such operands.
Inner inner_for(Operands operands, const DeviceProfile& device);

/// The parameters of the contraction template.
struct Tile {
  int64_t rows = 1;  ///< The block of results that a group computes.
  int64_t columns = 1;
  int64_t item_rows = 1;  ///< The share of it that an item keeps in registers.
  int64_t item_columns = 1;
  int64_t depth = 0;  ///< Words along k that are staged at a time; 0 reads operands directly.
  Inner inner = Inner::Plain;

  bool on_units() const { return inner == Inner::Units || inner == Inner::WideUnits; }

  int64_t items() const { return rows / item_rows * (columns / item_columns); }
  int64_t terms_per_word() const {
    if (inner == Inner::Dots) return 4;
    return inner == Inner::Units || inner == Inner::Pairs ? 2 : 1;
  }
  /// Words between the lines of a staged tile, against conflicts of banks.
  static constexpr int64_t kPadding = 4;
  /// Of one side. For a cooperative unit a line holds a position, and otherwise a word.
  int64_t stage_words(int64_t positions, bool is_cooperative) const {
    return is_cooperative ? positions * (depth + kPadding) : depth * (positions + kPadding);
  }
  bool is_cooperative(const DeviceProfile& device) const;
  int64_t staged_bytes(const DeviceProfile& device) const;
  /// Whether a group may stage so much.
  bool has_room_for(int64_t bytes, const DeviceProfile& device) const;
  /// What a GPU item needs, by a fit to the counts of compilers.
  double registers() const;
  /// Tiles of one variant have the same inner loop: "staged blocks of 8x4".
  std::string variant() const;
  bool operator==(const Tile&) const = default;
};

/// Whether the tile's loop is written out for two stages, and reads a term ahead. That doubles its
/// code, which only plain blocks of 8 x 8 earn back.
bool is_pipelined(const Tile& tile, const DeviceProfile& device);

struct TileChoice {
  Tile tile;
  int64_t part_length = 0;  ///< Less than k if the sum should be split.
  bool operator==(const TileChoice&) const = default;
};

enum class Splitting : uint8_t { Allowed, Done };

using TileChooser = std::function<TileChoice(const ProductSize&, Splitting)>;

/// Every tile worth trying that fits the device, but for variants that it avoids.
std::vector<Tile> candidate_tiles(const DeviceProfile& device,
                                  Operands operands = Operands::Float32);

/// Whether Operands::Int8 can be multiplied at all.
bool has_tiles_for_bytes(const DeviceProfile& device);

/// The one tile of all small products whose sizes come at run time. It is quick to build.
Tile small_tile(const DeviceProfile& device, Operands operands);

/// For a sum in about so many parts. It is a multiple of every depth, so any tile can take them.
inline int64_t part_length_for(const ProductSize& size, int64_t parts) {
  return std::min(round_up(ceil_div(size.k, parts), 32), size.k);
}

/// The batch of shorter products that a split one becomes.
ProductSize split_size(const ProductSize& size, int64_t part_length);

/// The cost model.
double estimate_seconds(const ProductSize& size, const TileChoice& choice,
                        const DeviceProfile& device);

/// Every tile with every length of part worth trying, in the order that the cost model expects.
std::vector<TileChoice> ranked_choices(const ProductSize& size, Splitting splitting,
                                       const DeviceProfile& device);

/// The first of them.
TileChoice choose_tile(const ProductSize& size, Splitting splitting, const DeviceProfile& device);

/// The best of about three tiles, so that products of ever new sizes soon need no new kernel.
TileChoice choose_common_tile(const ProductSize& size, Splitting splitting,
                              const DeviceProfile& device);

}  // namespace anygpu
