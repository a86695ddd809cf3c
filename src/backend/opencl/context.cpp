#include "backend/opencl/context.hpp"

#include "base/error.hpp"

namespace anygpu::opencl {

void Function::set_argument(int number, const void* value, int64_t bytes) const {
  check(api().SetKernelArg(kernel_.get(), number, bytes, value), "setting a kernel's argument");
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
      take_times_(take_times),
      nanoseconds_per_tick_(info.nanoseconds_per_tick) {
  cl_int status = CL_SUCCESS;
  context_.reset(api().CreateContext(nullptr, 1, &device_, nullptr, nullptr, &status));
  check(status, "opening " + info.profile.name);
  queue_.reset(api().CreateCommandQueue(context_.get(), device_,
                                        take_times ? CL_QUEUE_PROFILING_ENABLE : 0, &status));
  check(status, "opening " + info.profile.name);
}

Context::~Context() {
  if (is_forked_child()) return;
  for (const auto& [memory, mapped] : pinned_) {
    api().EnqueueUnmapMemObject(queue_.get(), memory.get(), mapped, 0, nullptr, nullptr);
  }
  api().Finish(queue_.get());
}

Memory Context::allocate(int64_t bytes) const {
  cl_int status = CL_SUCCESS;
  Memory memory(api().CreateBuffer(context_.get(), CL_MEM_READ_WRITE, bytes, nullptr, &status));
  // Many drivers find the memory only at its first use, when a failure would break a run.
  if (status == CL_SUCCESS)
    status = api().EnqueueCopyBuffer(queue_.get(), memory.get(), memory.get(), 0, 4, 4, 0, nullptr,
                                     nullptr);
  check(status == CL_OUT_OF_RESOURCES ? CL_MEM_OBJECT_ALLOCATION_FAILURE : status,
        "allocating " + show_bytes(bytes));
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

EventPtr Context::launch(const Function& function, int64_t first_group, int64_t groups,
                         int64_t items) const {
  const size_t offset = first_group * items;
  const size_t local = items;
  const size_t global = groups * items;
  cl_event event = nullptr;
  check(api().EnqueueNDRangeKernel(queue_.get(), function.get(), 1, offset == 0 ? nullptr : &offset,
                                   &global, &local, 0, nullptr, take_times_ ? &event : nullptr),
        "launching a kernel");
  return take_times_ ? std::make_shared<Event>(event, health_, nanoseconds_per_tick_) : nullptr;
}

void Context::copy(const Memory& from, int64_t from_offset, const Memory& to, int64_t to_offset,
                   int64_t bytes) const {
  check(api().EnqueueCopyBuffer(queue_.get(), from.get(), to.get(), from_offset, to_offset, bytes,
                                0, nullptr, nullptr),
        "copying on the device");
}

template <class Enqueue>
EventPtr Context::send(std::string_view doing, const Enqueue& enqueue) const {
  health_->check();
  cl_event event = nullptr;
  check(enqueue(&event), doing);
  EventPtr done = std::make_shared<Event>(event, health_);
  flush();
  return done;
}

EventPtr Context::write(const Memory& to, int64_t offset, std::span<const char> bytes) const {
  return send("copying to the device", [&](cl_event* event) {
    return api().EnqueueWriteBuffer(queue_.get(), to.get(), CL_FALSE, offset, bytes.size(),
                                    bytes.data(), 0, nullptr, event);
  });
}

EventPtr Context::read(const Memory& from, int64_t offset, std::span<char> bytes) const {
  return send("copying from the device", [&](cl_event* event) {
    return api().EnqueueReadBuffer(queue_.get(), from.get(), CL_FALSE, offset, bytes.size(),
                                   bytes.data(), 0, nullptr, event);
  });
}

EventPtr Context::mark() const {
  return send("queueing work", [&](cl_event* event) {
    return api().EnqueueMarkerWithWaitList(queue_.get(), 0, nullptr, event);
  });
}

void Context::flush() const { check(api().Flush(queue_.get()), "queueing work"); }
void Context::finish() const { health_->check(api().Finish(queue_.get())); }

}  // namespace anygpu::opencl
