#pragma once

#include "schedule/kernel.hpp"

namespace anygpu {

/// Turns the kernel's sizes, strides, offsets and float constants into run-time arguments, so that
/// one build serves every shape of the same form. A number that is a multiple of `alignment` stays
/// known as one, and vector loads with it.
void generalize(Kernel& kernel, int64_t alignment);

/// Does so for its symbolic sizes alone. Their constant factors stay built in.
void pass_symbolic_sizes(Kernel& kernel);

}  // namespace anygpu
