#pragma once

#include "passes/passes.hpp"
#include "schedule/schedule.hpp"

namespace anygpu {

/// Tiles that were timed on a device, by the product's size.
struct TunedTiles {
  std::map<ProductSize, TileChoice> whole;
  std::map<ProductSize, TileChoice> parts;  ///< By the size that a product has once it is split.
};

/// Every choice that compile() leaves to its caller. The defaults are the fastest for one shape.
struct Strategy {
  bool fold_constants = true;
  bool allow_winograd = true;
  Fusing attention = Fusing::WhereFaster;
  Favour favour = Favour::Speed;
  Specialization specialization = Specialization::Automatic;
  std::shared_ptr<const TunedTiles> tuned;  ///< These come before the cost model's choices.
  TileChooser choose_tile;  ///< Comes before both. A plan that is made with it is not stored.
  int64_t arena_limit = int64_t{1} << 30;
  int64_t budget = 0;  ///< See ScheduleOptions.
  Slicing slicing;     ///< Beside that of tensors which no allocation holds.

  /// Without the algorithms that buy speed with memory.
  Strategy for_less_memory() const;
  /// For one of many programs that differ in shape alone: its kernels serve them all.
  Strategy for_dynamic_shapes() const;

  TileChoice tile_for(const ProductSize& size, Splitting splitting,
                      const DeviceProfile& device) const;

  static auto fields(auto& self) {
    auto& [fold, winograd, fusing, favoured, specializing, tiles, chooser, arena, bytes, slices] =
        self;
    return std::tie(fold, winograd, fusing, favoured, specializing, tiles, arena, bytes, slices);
  }
};

/// The defaults, but for what ANYGPU_WINOGRAD, ANYGPU_DEV_FOLD and ANYGPU_DEV_ATTENTION change.
Strategy requested_strategy();

}  // namespace anygpu
