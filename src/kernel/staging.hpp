#pragma once

#include "kernel/emit_body.hpp"
#include "kernel/inner_tiles.hpp"

namespace anygpu {

/// One side of a product, as a group sees it: the rows, along M, or the columns, along N.
struct Side {
  const Body& body;
  Operands operands;
  ProductWork::Variable variable;
  Fetch fetch;
  Index size;
  Index depth;   ///< The size along K.
  int64_t tile;  ///< How much of it a group takes.
  Index origin;  ///< Of the group's tile.
  Index batch;
  Index first_term;  ///< Of the first stage.

  Site site(const Index& position, const Index& k, int64_t lanes) const;
};

/// A side's way into local memory, a stage at a time: items fetch their share into variables, and
/// later keep it in one of two halves. A staged word is one float32, two 16-bit terms or four
/// bytes.
class Staging {
 public:
  Staging() = default;
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  virtual ~Staging() = default;

  /// The first call declares the variables.
  virtual void fetch(const Index& stage) = 0;
  virtual void keep(const Index& half) = 0;
  virtual InnerTile::Reader reader(const Index& half) = 0;

  /// For a side that the group computes itself, and keeps whole: each stage is then a "half".
  /// Takes four terms of each of rows_at_once() neighbouring rows, as float32 or as 16 bits.
  virtual void put(const Index& row, const Index& term, const Regs& rows) = 0;
};

/// The bits of a vector of 16-bit operands, which float32 holds exactly.
Reg half_bits(Builder& builder, Reg values, Operands operands);

inline int64_t rows_at_once(const Tile& tile) { return tile.on_units() ? 2 : 4; }

/// Local memory for so many stages of so many positions.
int staging_memory(Builder& builder, const Tile& tile, int64_t stages, int64_t positions);

/// In the order that the tile's inner loop reads best. Its InnerTile must have been made.
std::unique_ptr<Staging> make_staging(Builder& builder, const Tile& tile, const Side& side,
                                      const Index& item, int memory);

/// Calls `multiply(stage)` for each stage, while the sides fetch the next into their other half.
/// They have kept the first. A barrier comes before and after.
void run_stages(Builder& builder, const Index& stages, const std::vector<Staging*>& sides,
                const std::function<void(const Index&)>& multiply);

}  // namespace anygpu
