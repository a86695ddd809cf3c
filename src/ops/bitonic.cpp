#include "ops/bitonic.hpp"

#include <cmath>

// In each stage of the network, position i meets the one that differs from it in one bit. A *pass*
// is a loop over the stages that stay within a tile, so it can be one kernel. To bring high bits
// into the tile, a pass lays the line out with those bits and some of the tile's exchanged.

namespace anygpu {
namespace {

/// Twice this fits the local memory of any card.
constexpr int64_t kTileBytes = 12 << 10;
constexpr int64_t kLongestTile = 1024;
/// The lowest bits stay in place, so that a pass reads whole lines of the cache.
constexpr int kKeptBits = 4;

struct Pass {
  int64_t first_stage = 0;
  int64_t stages = 0;
  /// So many bits from `low` up trade places with the highest of the tile.
  int moved = 0;
  int low = 0;
};

struct Network {
  Network(int bits, int tile_bits) {
    for (int level = 1; level <= tile_bits; ++level) add_stages(level, level, level);
    end_pass();
    for (int level = tile_bits + 1; level <= bits; ++level) {
      for (int top = level; top > tile_bits;) {
        const int moved = std::min(top - tile_bits, tile_bits - kKeptBits);
        top -= moved;
        add_stages(level, tile_bits, moved);
        end_pass(moved, top);
      }
      add_stages(level, tile_bits, tile_bits);
      end_pass();
    }
  }

  /// For each stage, the bit in which partners differ, and the bit that makes a run descend.
  std::vector<double> table;
  std::vector<Pass> passes;

 private:
  void add_stages(int level, int top, int count) {
    for (int bit = top - 1; bit >= top - count; --bit)
      table.insert(table.end(), {std::ldexp(1, bit), std::ldexp(1, level)});
  }
  void end_pass(int moved = 0, int low = 0) {
    const int64_t first = passes.empty() ? 0 : passes.back().first_stage + passes.back().stages;
    passes.push_back({first, std::ssize(table) / 2 - first, moved, low});
  }
};

/// From a position in the line to that in the pass's layout, and back.
Expr with_bits_exchanged(const Expr& position, const Pass& pass, int tile_bits) {
  if (pass.moved == 0) return position;
  const int high = tile_bits - pass.moved;
  const Expr change = ((position >> high) ^ (position >> pass.low)) & ((1 << pass.moved) - 1);
  return position ^ (change << high) ^ (change << pass.low);
}

int bits_in(int64_t power) { return std::countr_zero(static_cast<uint64_t>(power)); }

}  // namespace

int64_t bitonic_length(Size length) {
  int64_t padded = power_above(length.hint());
  while (length > padded) padded *= 2;
  return padded;
}

Exprs bitonic_sort(Exprs tensors, const Precedes& precedes) {
  const Shape shape = tensors.at(0).shape();
  const int64_t length = shape[1];
  if (length < 2) return tensors;
  int64_t bytes = 0;
  for (const Expr& tensor : tensors) bytes += std::max<int64_t>(bytes_of(tensor.dtype()), 4);
  const int64_t tile =
      std::min(length, std::clamp<int64_t>(power_below(kTileBytes / bytes), 64, kLongestTile));
  const Network network(bits_in(length), bits_in(tile));
  const Expr table = tensors[0].with(
      constant(tensors[0].graph(),
               Tensor::from({DType::S32, {1, std::ssize(network.table)}}, network.table)));
  const Shape tiles{shape[0] * (length / tile), tile};

  Pass last;
  for (const Pass& pass : network.passes) {
    const Expr wanted = with_bits_exchanged(tensors[0].positions(1), pass, bits_in(tile));
    const Expr source = with_bits_exchanged(wanted, std::exchange(last, pass), bits_in(tile));
    const Exprs state = mapped(tensors, [&](const Expr& tensor) {
      return (pass.first_stage == 0 ? tensor : tensor.taken(1, source)).reshaped(tiles);
    });
    const auto exchange = [&](const Expr& trip, const Exprs& now) {
      const Exprs ours = sublist(now, 0, now.size() - 1);
      const auto entry = [&](int64_t column) {
        return now.back().taken(1, trip * 2 + static_cast<double>(2 * pass.first_stage + column));
      };
      const Expr in_tile = ours[0].positions(1);
      const Expr in_line = trip.with(
          iota(trip.graph(), {DType::S32, tiles}, flatten(axes_of(tiles), tiles) % length));
      const Exprs theirs =
          mapped(ours, [&](const Expr& tensor) { return tensor.taken(1, in_tile ^ entry(0)); });
      const Expr takes_later = equal(in_tile & entry(0), 0) ^ equal(in_line & entry(1), 0);
      const Expr stays = precedes(ours, theirs) ^ takes_later;
      return mapped(sequence(std::ssize(ours)),
                    [&](int64_t i) { return where(stays, ours[i], theirs[i]); });
    };
    const Exprs done = repeat(pass.stages, concat(state, {table}), exchange);
    tensors = mapped(sublist(done, 0, state.size()),
                     [&](const Expr& tensor) { return tensor.reshaped(shape); });
  }
  return tensors;
}

}  // namespace anygpu
