#pragma once

#include "schedule/kernel.hpp"

namespace anygpu {

/// Of the running values of one result, in local memory.
int64_t state_bytes(const ReduceWork& work);

/// Whether the dimension that is contiguous in memory is among the reduced ones.
bool reduces_rows(const Shape& shape, const Ints& dims);

/// Whether reading the tensor in a bad order would cost more than a further launch.
bool outlasts_launch(const Type& type, const DeviceProfile& device);

/// How many terms one group should reduce. If that is fewer than all, the reduction is split.
/// Where results share loads, an item takes a block of them, and more parts must fill the device.
int64_t reduction_part_length(const Shape& shape, const Reduce& op, bool shares_loads,
                              const DeviceProfile& device);

/// With `generic`, only a few layouts are used, and none that builds a size in.
ReductionLayout choose_layout(const ReduceWork& work, const Shape& shape, const Reduce& op,
                              bool generic, const DeviceProfile& device);

/// The position of result `offset` in block number `block`.
Index position_in_block(const ReduceWork& work, const Index& block, int64_t offset);

}  // namespace anygpu
