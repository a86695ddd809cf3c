#pragma once

#include "codegen/emit_body.hpp"
#include "codegen/inner_tiles.hpp"

namespace anygpu {

/// One side of a product, as a group sees it: the rows, along M, or the columns, along N.
struct Side {
  const Body& body;
  ProductWork::Variable variable;
  Fetch fetch;
  Index size;
  Index depth;   ///< The size along K.
  int64_t tile;  ///< How much of it a group takes.
  Index origin;  ///< Of the group's tile.
  Index batch;

  Site site(const Index& position, const Index& k, int64_t lanes) const;
};

/// A side's way into local memory, a stage at a time: items fetch their share into variables, and
/// later keep it in one of two halves. A staged word is one float32, or two 16-bit terms.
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
};

/// In the order that the tile's inner loop reads best.
std::unique_ptr<Staging> make_staging(Builder& builder, const Tile& tile, const Side& side,
                                      const Index& item);

}  // namespace anygpu
