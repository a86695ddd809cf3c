#pragma once

#include "schedule/tiles.hpp"

namespace anygpu {

/// Seconds; nothing for a choice that must not be used.
using Stopwatch = std::function<std::optional<double>(const TileChoice&)>;

/// Times the cost model's best choice of each kind, and then goes from the fastest to its
/// neighbours for as long as that gains. So it needs the model to be right about very little.
TileChoice search_tiles(const ProductSize& size, const DeviceProfile& device,
                        const Stopwatch& time);

}  // namespace anygpu
