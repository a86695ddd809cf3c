#pragma once

#include "schedule/kernel.hpp"

namespace anygpu {

/// Where several kernels differ only in offsets, bounds and literals, as the steps of an unrolled
/// recurrence do, those become arguments, and one build serves them all. `has_room` is asked about
/// each kernel with its new arguments, by its position.
void share_kernels(const std::vector<Kernel*>& kernels,
                   const std::function<bool(size_t, const Kernel&)>& has_room);

}  // namespace anygpu
