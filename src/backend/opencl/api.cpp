#include "backend/opencl/api.hpp"

#include <CL/cl_icd.h>

#include "base/error.hpp"
#include "base/system.hpp"

namespace anygpu::opencl {
namespace {

/// Each of a driver's objects starts with a pointer to its functions, and each call has an object
/// or a list of them among its arguments.
template <class First, class... Rest>
const cl_icd_dispatch& functions_of(First first, Rest... rest) {
  using Target = std::remove_pointer_t<First>;
  if constexpr (std::is_pointer_v<Target>) {
    return functions_of(*first);
  } else if constexpr (std::is_class_v<Target>) {
    return **reinterpret_cast<const cl_icd_dispatch* const*>(first);
  } else {
    return functions_of(rest...);
  }
}

/// The loader's function; or, if there is a driver that it does not know, one that does its job.
template <auto Entry, class Result, class... Arguments>
void bind(Result(CL_API_CALL*& function)(Arguments...), const char* name) {
  if (drivers().platforms.size() > drivers().registered) {
    function = [](Arguments... given) { return (functions_of(given...).*Entry)(given...); };
    return;
  }
  void* symbol = drivers().loader == nullptr ? nullptr : find_symbol(drivers().loader, name);
  if (symbol == nullptr) fail(Fault::Driver, "there is no OpenCL 1.2 loader with {}", name);
  function = reinterpret_cast<Result(CL_API_CALL*)(Arguments...)>(symbol);
}

}  // namespace

const Drivers& drivers() {
  backend::refuse_forked_child();
  static const Drivers& loaded = []() -> const Drivers& {
    backend::note_drivers_loaded();
    return *new Drivers(load_drivers());
  }();
  return loaded;
}

const Api& api() {
  backend::refuse_forked_child();
  static const Api functions = [] {
    Api bound;
#define ANYGPU_BIND(name) bind<&cl_icd_dispatch::cl##name>(bound.name, "cl" #name);
    ANYGPU_CL_FUNCTIONS(ANYGPU_BIND)
#undef ANYGPU_BIND
    return bound;
  }();
  return functions;
}

std::string_view status_name(cl_int status) {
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

void check(cl_int status, std::string_view doing) {
  if (status == CL_SUCCESS) return;
  const bool is_memory = status == CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                         status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE;
  fail(is_memory ? Fault::OutOfMemory : Fault::Driver, "{} while {} (OpenCL error {})",
       status_name(status), doing, status);
}

}  // namespace anygpu::opencl
