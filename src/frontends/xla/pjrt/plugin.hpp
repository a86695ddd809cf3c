#pragma once
#include <cstdint>

namespace anygpu::pjrt {

/// The plugin's table of functions, a `PJRT_Api`.
const void* api_table();

/// For HLO's own random numbers, which have no seed in the program.
void seed_draws(uint64_t seed);

}  // namespace anygpu::pjrt
