#pragma once

#include "runtime/device.hpp"

namespace anygpu {

/// The most that a device gives, as measured.
struct Ceilings {
  double flops_per_second = 0;  ///< Of float32 multiply-adds alone.
  double bytes_per_second = 0;  ///< Read and written by a copy too large for the cache.
};

Ceilings measure_ceilings(Device& device);

}  // namespace anygpu
