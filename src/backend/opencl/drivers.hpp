#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <vector>

namespace anygpu::opencl {

struct Drivers {
  void* loader = nullptr;  ///< Null if there is none.
  std::vector<cl_platform_id> platforms;
  size_t registered = 0;  ///< So many of them the loader knows; we found the rest ourselves.
};

/// Opens the loader at run time, so that the library loads where there is none. Has Mesa show the
/// GPUs that it hides by default, and adds drivers that are installed but not registered.
Drivers load_drivers();

}  // namespace anygpu::opencl
