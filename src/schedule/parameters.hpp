#pragma once

#include "schedule/kernel.hpp"

namespace anygpu {

/// The widest vector along the variable with which most accesses stay single loads or stores.
int64_t choose_lanes(const std::vector<const Body*>& bodies, int variable, Size extent,
                     bool generic, const DeviceProfile& device);

void choose_parameters(MapWork& work, bool generic, const DeviceProfile& device);
void choose_parameters(RowWork& work, const DeviceProfile& device);
void choose_parameters(TransformWork& work, const DeviceProfile& device);
void choose_parameters(ProductWork& work, const Tile& tile, const DeviceProfile& device);
void choose_parameters(AttentionWork& work, const DeviceProfile& device);

}  // namespace anygpu
