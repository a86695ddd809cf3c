#include "opencl/context.hpp"

#include "base/error.hpp"

namespace anygpu::opencl {
namespace {

cl_int status_of(cl_event event) {
  cl_int status = CL_COMPLETE;
  const cl_int asked =
      api().GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr);
  return asked == CL_SUCCESS ? status : asked;
}

}  // namespace

bool Event::is_done() const { return status_of(event_.get()) <= CL_COMPLETE; }

void Event::wait() const {
  cl_event event = event_.get();
  const cl_int waited = api().WaitForEvents(1, &event);
  check(waited == CL_SUCCESS ? waited : std::min(status_of(event), cl_int{-1}),
        "waiting for the device");
}

std::pair<uint64_t, uint64_t> Event::times() const {
  const auto time = [&](cl_profiling_info which) {
    cl_ulong nanoseconds = 0;
    check(
        api().GetEventProfilingInfo(event_.get(), which, sizeof nanoseconds, &nanoseconds, nullptr),
        "reading a kernel's time");
    return nanoseconds;
  };
  return {time(CL_PROFILING_COMMAND_START), time(CL_PROFILING_COMMAND_END)};
}

void Function::set_argument(int number, const void* value, int64_t bytes) const {
  check(api().SetKernelArg(kernel_.get(), number, bytes, value), "setting a kernel's argument");
}

void Function::set_argument(int number, const Memory& memory) const {
  cl_mem raw = memory.get();
  set_argument(number, static_cast<const void*>(&raw), sizeof(cl_mem));
}

Function Module::function(const std::string& name) const {
  cl_int status = CL_SUCCESS;
  Handle<cl_kernel> kernel(api().CreateKernel(program_.get(), name.c_str(), &status));
  check(status, "loading " + name);
  size_t items = 0;
  check(api().GetKernelWorkGroupInfo(kernel.get(), device_, CL_KERNEL_WORK_GROUP_SIZE, sizeof items,
                                     &items, nullptr),
        "loading " + name);
  return {std::move(kernel), static_cast<int64_t>(items)};
}

std::string Module::binary() const {
  size_t size = 0;
  api().GetProgramInfo(program_.get(), CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr);
  std::string bytes(size, '\0');
  char* start = bytes.data();
  const cl_int status = api().GetProgramInfo(program_.get(), CL_PROGRAM_BINARIES, sizeof start,
                                             static_cast<void*>(&start), nullptr);
  return status == CL_SUCCESS ? bytes : "";
}

Context::Context(const DeviceInfo& info, bool take_times)
    : device_(static_cast<cl_device_id>(info.id)),
      build_options_("-w " + info.build_options),
      take_times_(take_times) {
  cl_int status = CL_SUCCESS;
  context_.reset(api().CreateContext(nullptr, 1, &device_, nullptr, nullptr, &status));
  check(status, "opening " + info.profile.name);
  queue_.reset(api().CreateCommandQueue(context_.get(), device_,
                                        take_times ? CL_QUEUE_PROFILING_ENABLE : 0, &status));
  check(status, "opening " + info.profile.name);
}

Context::~Context() {
  for (const auto& [memory, mapped] : pinned_) {
    api().EnqueueUnmapMemObject(queue_.get(), memory.get(), mapped, 0, nullptr, nullptr);
  }
  api().Finish(queue_.get());
}

Memory Context::allocate(int64_t bytes) const {
  cl_int status = CL_SUCCESS;
  Memory memory(api().CreateBuffer(context_.get(), CL_MEM_READ_WRITE, bytes, nullptr, &status));
  check(status, "allocating " + show_bytes(bytes));
  return memory;
}

std::span<char> Context::allocate_pinned(int64_t bytes) {
  cl_int status = CL_SUCCESS;
  Memory memory(api().CreateBuffer(context_.get(), CL_MEM_ALLOC_HOST_PTR, bytes, nullptr, &status));
  check(status, "allocating pinned memory");
  void* mapped =
      api().EnqueueMapBuffer(queue_.get(), memory.get(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                             bytes, 0, nullptr, nullptr, &status);
  check(status, "mapping pinned memory");
  pinned_.emplace_back(std::move(memory), mapped);
  return {static_cast<char*>(mapped), static_cast<size_t>(bytes)};
}

Module Context::build(const std::string& source) const {
  const char* start = source.c_str();
  cl_int status = CL_SUCCESS;
  Handle<cl_program> program(
      api().CreateProgramWithSource(context_.get(), 1, &start, nullptr, &status));
  check(status, "building kernels");
  status = api().BuildProgram(program.get(), 1, &device_, build_options_.c_str(), nullptr, nullptr);
  if (status == CL_BUILD_PROGRAM_FAILURE) {
    size_t size = 0;
    api().GetProgramBuildInfo(program.get(), device_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
    std::string log(size, '\0');
    api().GetProgramBuildInfo(program.get(), device_, CL_PROGRAM_BUILD_LOG, size, log.data(),
                              nullptr);
    fail(Fault::Driver,
         "the driver could not build our kernels (ANYGPU_DEBUG=kernels shows them):\n{}",
         trim(log).substr(0, 2000));
  }
  check(status, "building kernels");
  return {std::move(program), device_};
}

std::optional<Module> Context::load(std::string_view binary) const {
  const auto* start = reinterpret_cast<const unsigned char*>(binary.data());
  const size_t size = binary.size();
  cl_int status = CL_SUCCESS;
  Handle<cl_program> program(
      api().CreateProgramWithBinary(context_.get(), 1, &device_, &size, &start, nullptr, &status));
  if (status != CL_SUCCESS || api().BuildProgram(program.get(), 1, &device_, build_options_.c_str(),
                                                 nullptr, nullptr) != CL_SUCCESS) {
    return std::nullopt;
  }
  return Module(std::move(program), device_);
}

std::optional<Event> Context::launch(const Function& function, int64_t groups,
                                     int64_t items) const {
  const size_t local = items;
  const size_t global = groups * items;
  cl_event event = nullptr;
  check(api().EnqueueNDRangeKernel(queue_.get(), function.get(), 1, nullptr, &global, &local, 0,
                                   nullptr, take_times_ ? &event : nullptr),
        "launching a kernel");
  return take_times_ ? std::optional(Event(event)) : std::nullopt;
}

void Context::copy(const Memory& from, int64_t from_offset, const Memory& to, int64_t to_offset,
                   int64_t bytes) const {
  check(api().EnqueueCopyBuffer(queue_.get(), from.get(), to.get(), from_offset, to_offset, bytes,
                                0, nullptr, nullptr),
        "copying on the device");
}

Event Context::write(const Memory& to, int64_t offset, std::span<const char> bytes) const {
  cl_event event = nullptr;
  check(api().EnqueueWriteBuffer(queue_.get(), to.get(), CL_FALSE, offset, bytes.size(),
                                 bytes.data(), 0, nullptr, &event),
        "copying to the device");
  Event done(event);
  flush();
  return done;
}

Event Context::read(const Memory& from, int64_t offset, std::span<char> bytes) const {
  cl_event event = nullptr;
  check(api().EnqueueReadBuffer(queue_.get(), from.get(), CL_FALSE, offset, bytes.size(),
                                bytes.data(), 0, nullptr, &event),
        "copying from the device");
  Event done(event);
  flush();
  return done;
}

Event Context::mark() const {
  cl_event event = nullptr;
  check(api().EnqueueMarkerWithWaitList(queue_.get(), 0, nullptr, &event), "queueing work");
  Event done(event);
  flush();
  return done;
}

void Context::flush() const { check(api().Flush(queue_.get()), "queueing work"); }
void Context::finish() const { check(api().Finish(queue_.get()), "waiting for the device"); }

}  // namespace anygpu::opencl
