#pragma once

#include "kernel/kernel_ir.hpp"

namespace anygpu {

/// The kernel in OpenCL C 1.1. Its arguments are a pointer for each global memory or pool of them,
/// then an offset in elements (uint) for each global memory, then the scalar arguments.
std::string print_opencl(const KernelCode& code, std::string_view name);

/// What must stand once before the kernels of a program.
std::string opencl_prelude();

}  // namespace anygpu
