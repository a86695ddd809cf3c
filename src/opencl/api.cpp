#include "opencl/api.hpp"

#include "base/error.hpp"
#include "base/system.hpp"

namespace anygpu::opencl {
namespace {

void* open_loader() {
  for (const std::string& name : opencl_library_names()) {
    if (void* library = load_library(name)) return library;
  }
  fail(Fault::Driver, "no OpenCL loader is installed ({} was not found)",
       opencl_library_names().front());
}

std::string status_name(cl_int status) {
  switch (status) {
    case CL_DEVICE_NOT_AVAILABLE: return "the device is not available";
    case CL_COMPILER_NOT_AVAILABLE: return "the driver has no compiler";
    case CL_MEM_OBJECT_ALLOCATION_FAILURE: return "out of device memory";
    case CL_OUT_OF_RESOURCES: return "the driver ran out of resources, or lost the device";
    case CL_OUT_OF_HOST_MEMORY: return "out of host memory";
    case CL_INVALID_BUFFER_SIZE: return "the buffer is larger than the device allows";
    case CL_INVALID_WORK_GROUP_SIZE: return "the work-group is larger than the device allows";
    default: return "the driver refused";
  }
}

}  // namespace

void* find_function(const char* name) {
  static void* const library = open_loader();
  void* function = find_symbol(library, name);
  if (function == nullptr)
    fail(Fault::Driver, "the OpenCL loader is older than 1.2: it lacks {}", name);
  return function;
}

const Api& api() {
  static const Api functions;
  return functions;
}

void check(cl_int status, std::string_view doing) {
  if (status == CL_SUCCESS) return;
  const bool is_memory = status == CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                         status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE;
  fail(is_memory ? Fault::OutOfMemory : Fault::Driver, "{} while {} (OpenCL error {})",
       status_name(status), doing, status);
}

}  // namespace anygpu::opencl
