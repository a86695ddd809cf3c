#pragma once

#include <memory>
#include <string_view>

#include "backend/backend.hpp"
#include "backend/opencl/drivers.hpp"

namespace anygpu::opencl {

// clang-format off
#define ANYGPU_CL_FUNCTIONS(F) \
  F(GetPlatformInfo) F(GetDeviceIDs) F(GetDeviceInfo) F(CreateContext) F(ReleaseContext) \
  F(CreateCommandQueue) F(ReleaseCommandQueue) F(CreateBuffer) F(ReleaseMemObject) \
  F(CreateProgramWithSource) F(CreateProgramWithBinary) F(BuildProgram) F(GetProgramInfo) \
  F(GetProgramBuildInfo) F(ReleaseProgram) F(CreateKernel) F(GetKernelWorkGroupInfo) \
  F(SetKernelArg) F(ReleaseKernel) F(EnqueueNDRangeKernel) F(EnqueueReadBuffer) \
  F(EnqueueWriteBuffer) F(EnqueueCopyBuffer) F(EnqueueMapBuffer) F(EnqueueUnmapMemObject) \
  F(EnqueueMarkerWithWaitList) F(Flush) F(Finish) F(WaitForEvents) F(GetEventInfo) \
  F(GetEventProfilingInfo) F(ReleaseEvent)
// clang-format on

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define ANYGPU_DECLARE(name) decltype(&::cl##name) name = nullptr;
  ANYGPU_CL_FUNCTIONS(ANYGPU_DECLARE)
#undef ANYGPU_DECLARE
};

/// The first call of either loads the drivers. Both fail in a forked child.
const Drivers& drivers();
const Api& api();

std::string_view status_name(cl_int status);
/// Turns a failure into an Error that names the status and what was being done.
void check(cl_int status, std::string_view doing);

struct Release {
  template <class Pointer>
  void operator()(Pointer object) const {
    if (!backend::is_forked_child()) release(object);
  }

 private:
  static void release(cl_context context) { api().ReleaseContext(context); }
  static void release(cl_command_queue queue) { api().ReleaseCommandQueue(queue); }
  static void release(cl_mem memory) { api().ReleaseMemObject(memory); }
  static void release(cl_program program) { api().ReleaseProgram(program); }
  static void release(cl_kernel kernel) { api().ReleaseKernel(kernel); }
  static void release(cl_event event) { api().ReleaseEvent(event); }
};

template <class Pointer>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Release>;

}  // namespace anygpu::opencl
