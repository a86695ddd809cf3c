#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>
#include <string_view>

namespace anygpu::opencl {

/// The loader's function of that name. Fails if there is no loader.
void* find_function(const char* name);

// The loader is opened at run time, so that the library loads where there is none.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define ANYGPU_CL(name) \
  decltype(&::cl##name) name = reinterpret_cast<decltype(&::cl##name)>(find_function("cl" #name))
// NOLINTEND(bugprone-macro-parentheses)
struct Api {
  ANYGPU_CL(GetPlatformIDs);
  ANYGPU_CL(GetPlatformInfo);
  ANYGPU_CL(GetDeviceIDs);
  ANYGPU_CL(GetDeviceInfo);
  ANYGPU_CL(CreateContext);
  ANYGPU_CL(ReleaseContext);
  ANYGPU_CL(CreateCommandQueue);
  ANYGPU_CL(ReleaseCommandQueue);
  ANYGPU_CL(CreateBuffer);
  ANYGPU_CL(ReleaseMemObject);
  ANYGPU_CL(CreateProgramWithSource);
  ANYGPU_CL(CreateProgramWithBinary);
  ANYGPU_CL(BuildProgram);
  ANYGPU_CL(GetProgramInfo);
  ANYGPU_CL(GetProgramBuildInfo);
  ANYGPU_CL(ReleaseProgram);
  ANYGPU_CL(CreateKernel);
  ANYGPU_CL(GetKernelWorkGroupInfo);
  ANYGPU_CL(SetKernelArg);
  ANYGPU_CL(ReleaseKernel);
  ANYGPU_CL(EnqueueNDRangeKernel);
  ANYGPU_CL(EnqueueReadBuffer);
  ANYGPU_CL(EnqueueWriteBuffer);
  ANYGPU_CL(EnqueueCopyBuffer);
  ANYGPU_CL(EnqueueMapBuffer);
  ANYGPU_CL(EnqueueUnmapMemObject);
  ANYGPU_CL(EnqueueMarkerWithWaitList);
  ANYGPU_CL(Flush);
  ANYGPU_CL(Finish);
  ANYGPU_CL(WaitForEvents);
  ANYGPU_CL(GetEventInfo);
  ANYGPU_CL(GetEventProfilingInfo);
  ANYGPU_CL(ReleaseEvent);
};
#undef ANYGPU_CL

const Api& api();

/// Turns a failure into an Error that names the status and what was being done.
void check(cl_int status, std::string_view doing);

struct Release {
  void operator()(cl_context context) const { api().ReleaseContext(context); }
  void operator()(cl_command_queue queue) const { api().ReleaseCommandQueue(queue); }
  void operator()(cl_mem memory) const { api().ReleaseMemObject(memory); }
  void operator()(cl_program program) const { api().ReleaseProgram(program); }
  void operator()(cl_kernel kernel) const { api().ReleaseKernel(kernel); }
  void operator()(cl_event event) const { api().ReleaseEvent(event); }
};

template <class Pointer>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Release>;

}  // namespace anygpu::opencl
