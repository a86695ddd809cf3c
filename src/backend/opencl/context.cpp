#include <atomic>
#include <shared_mutex>

#include "backend/opencl/event.hpp"
#include "backend/opencl/opencl.hpp"
#include "base/error.hpp"

namespace anygpu::opencl {
namespace {

using backend::EventPtr;

class Memory : public backend::Memory {
 public:
  explicit Memory(Handle<cl_mem> handle) : handle_(std::move(handle)) {}
  cl_mem get() const { return handle_.get(); }
  /// No other memory ever has the same, which is not true of a handle.
  uint64_t serial() const { return serial_; }

 private:
  static inline std::atomic<uint64_t> count = 0;
  Handle<cl_mem> handle_;
  uint64_t serial_ = ++count;
};

// NOLINTBEGIN(cppcoreguidelines-pro-type-static-cast-downcast): a context gets only its own
// objects.
const Memory& own(const backend::Memory& memory) { return static_cast<const Memory&>(memory); }

class Function : public backend::Function {
 public:
  Function(Handle<cl_kernel> kernel, int64_t max_items)
      : kernel_(std::move(kernel)), max_items_(max_items) {}
  int64_t max_items() const override { return max_items_; }

  /// Arguments stay set from one launch to the next, and setting one costs a call of the driver.
  cl_kernel with(std::span<const backend::Argument> arguments) {
    last_.resize(arguments.size());
    for (cl_uint i = 0; i < arguments.size(); ++i) {
      const backend::Argument& argument = arguments[i];
      const bool is_memory = argument.memory != nullptr;
      const uint64_t identity = is_memory ? own(*argument.memory).serial() : argument.bits;
      if (last_[i] == identity) continue;
      const uint64_t bits =
          is_memory ? reinterpret_cast<uintptr_t>(own(*argument.memory).get()) : argument.bits;
      check(api().SetKernelArg(kernel_.get(), i, is_memory ? sizeof(void*) : argument.bytes, &bits),
            "setting a kernel's argument");
      last_[i] = identity;
    }
    return kernel_.get();
  }

 private:
  Handle<cl_kernel> kernel_;
  int64_t max_items_;
  std::vector<std::optional<uint64_t>> last_;
};

Function& own(backend::Function& function) { return static_cast<Function&>(function); }
// NOLINTEND(cppcoreguidelines-pro-type-static-cast-downcast)

class Module : public backend::Module {
 public:
  Module(Handle<cl_program> program, cl_device_id device)
      : program_(std::move(program)), device_(device) {}

  std::unique_ptr<backend::Function> function(const std::string& name) const override {
    cl_int status = CL_SUCCESS;
    Handle<cl_kernel> kernel(api().CreateKernel(program_.get(), name.c_str(), &status));
    check(status, "loading " + name);
    size_t items = 0;
    check(api().GetKernelWorkGroupInfo(kernel.get(), device_, CL_KERNEL_WORK_GROUP_SIZE,
                                       sizeof items, &items, nullptr),
          "loading " + name);
    return std::make_unique<Function>(std::move(kernel), static_cast<int64_t>(items));
  }

  std::string binary() const override {
    size_t size = 0;
    api().GetProgramInfo(program_.get(), CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr);
    std::string bytes(size, '\0');
    char* start = bytes.data();
    const cl_int status = api().GetProgramInfo(program_.get(), CL_PROGRAM_BINARIES, sizeof start,
                                               static_cast<void*>(&start), nullptr);
    return status == CL_SUCCESS ? bytes : "";
  }

 private:
  Handle<cl_program> program_;
  cl_device_id device_;
};

/// All work goes through one in-order queue.
class Context : public backend::Context {
 public:
  explicit Context(const backend::DeviceInfo& info)
      : info_(info),
        device_(static_cast<cl_device_id>(info.id)),
        build_options_("-w " + info.build_options) {
    cl_int status = CL_SUCCESS;
    context_.reset(api().CreateContext(nullptr, 1, &device_, nullptr, nullptr, &status));
    check(status, "opening " + info.profile.name);
    queue_ = make_queue(0);
    health_ = std::make_shared<Health>(pin(SmallReads::kMostPending * SmallReads::kLargest));
  }

  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() override {
    if (backend::is_forked_child()) return;
    health_->reads.drop_all();
    for (const auto& [memory, mapped] : pinned_)
      api().EnqueueUnmapMemObject(queue_.get(), memory.get(), mapped, 0, nullptr, nullptr);
    api().Finish(queue_.get());
  }

  std::unique_ptr<backend::Memory> allocate(int64_t bytes) override {
    cl_int status = CL_SUCCESS;
    Handle<cl_mem> memory(
        api().CreateBuffer(context_.get(), CL_MEM_READ_WRITE, bytes, nullptr, &status));
    // Many drivers find the memory only at its first use, when a failure would break a run.
    // Oclgrind would take all bytes after those copied for uninitialised, whatever kernels write.
    if (status == CL_SUCCESS && !info_.platform.starts_with("Oclgrind"))
      status = api().EnqueueCopyBuffer(queue().get(), memory.get(), memory.get(), 0, 4, 4, 0,
                                       nullptr, nullptr);
    check(status == CL_OUT_OF_RESOURCES ? CL_MEM_OBJECT_ALLOCATION_FAILURE : status,
          "allocating " + show_bytes(bytes));
    return std::make_unique<Memory>(std::move(memory));
  }

  std::span<char> allocate_pinned(int64_t bytes) override { return pin(bytes); }

  std::unique_ptr<backend::Module> build(const std::vector<backend::Source>& kernels) override {
    const std::string source = info_.backend->program_text(kernels);
    const char* start = source.c_str();
    cl_int status = CL_SUCCESS;
    Handle<cl_program> program(
        api().CreateProgramWithSource(context_.get(), 1, &start, nullptr, &status));
    check(status, "building kernels");
    status = build(program.get());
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
    return std::make_unique<Module>(std::move(program), device_);
  }

  std::unique_ptr<backend::Module> load(std::string_view binary) override {
    const auto* start = reinterpret_cast<const unsigned char*>(binary.data());
    const size_t size = binary.size();
    cl_int status = CL_SUCCESS;
    Handle<cl_program> program(api().CreateProgramWithBinary(context_.get(), 1, &device_, &size,
                                                             &start, nullptr, &status));
    if (status != CL_SUCCESS || build(program.get()) != CL_SUCCESS) return nullptr;
    return std::make_unique<Module>(std::move(program), device_);
  }

  EventPtr launch(backend::Function& function, std::span<const backend::Argument> arguments,
                  backend::Grid grid) override {
    // Our kernels take it for a number of groups. NVIDIA's driver has only 31 bits for it.
    const size_t offset = grid.first_group;
    const size_t local = grid.items;
    const size_t global = grid.groups * grid.items;
    cl_event event = nullptr;
    check(api().EnqueueNDRangeKernel(queue_.get(), own(function).with(arguments), 1,
                                     offset == 0 ? nullptr : &offset, &global, &local, 0, nullptr,
                                     takes_times_ ? &event : nullptr),
          "launching a kernel");
    return takes_times_ ? std::make_shared<Event>(event, health_, 0, info_.nanoseconds_per_tick)
                        : nullptr;
  }

  void take_times(bool is_on) override {
    // A queue that can take times is slower, and is so from its making.
    std::unique_lock lock(queue_mutex_);
    const cl_int status = api().Finish(queue_.get());
    if (status == CL_SUCCESS) queue_ = make_queue(is_on ? CL_QUEUE_PROFILING_ENABLE : 0);
    lock.unlock();  // send() takes it while it holds the lock of the small reads.
    health_->check(status);
    takes_times_ = is_on;
  }

  void copy(const backend::Memory& from, int64_t from_offset, const backend::Memory& to,
            int64_t to_offset, int64_t bytes) override {
    check(api().EnqueueCopyBuffer(queue().get(), own(from).get(), own(to).get(), from_offset,
                                  to_offset, bytes, 0, nullptr, nullptr),
          "copying on the device");
  }

  EventPtr write(const backend::Memory& to, int64_t offset, std::span<const char> bytes) override {
    return send("copying to the device", {}, [&](char* /*place*/, cl_event* event) {
      return api().EnqueueWriteBuffer(queue().get(), own(to).get(), CL_FALSE, offset, bytes.size(),
                                      bytes.data(), 0, nullptr, event);
    });
  }

  EventPtr read(const backend::Memory& from, int64_t offset, std::span<char> bytes) override {
    return send("copying from the device", bytes, [&](char* place, cl_event* event) {
      return api().EnqueueReadBuffer(queue().get(), own(from).get(), CL_FALSE, offset, bytes.size(),
                                     place, 0, nullptr, event);
    });
  }

  EventPtr fence() override {
    return send("queueing work", {}, [&](char* /*place*/, cl_event* event) {
      return api().EnqueueMarkerWithWaitList(queue().get(), 0, nullptr, event);
    });
  }

  void flush() override { check(api().Flush(queue().get()), "queueing work"); }
  void finish() override {
    const uint64_t last = health_->reads.last();
    health_->check(api().Finish(queue().get()));
    health_->reads.deliver_up_to(last);
  }

 private:
  /// The queue is not exchanged while one of these lives.
  struct HeldQueue {
    std::shared_lock<std::shared_mutex> lock;
    const Handle<cl_command_queue>& queue;
    cl_command_queue get() const { return queue.get(); }
  };
  HeldQueue queue() { return {std::shared_lock(queue_mutex_), queue_}; }

  Handle<cl_command_queue> make_queue(cl_command_queue_properties properties) {
    cl_int status = CL_SUCCESS;
    Handle<cl_command_queue> queue(
        api().CreateCommandQueue(context_.get(), device_, properties, &status));
    check(status, "opening " + info_.profile.name);
    return queue;
  }

  std::span<char> pin(int64_t bytes) {
    cl_int status = CL_SUCCESS;
    Handle<cl_mem> memory(
        api().CreateBuffer(context_.get(), CL_MEM_ALLOC_HOST_PTR, bytes, nullptr, &status));
    check(status, "allocating pinned memory");
    void* mapped =
        api().EnqueueMapBuffer(queue().get(), memory.get(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                               bytes, 0, nullptr, nullptr, &status);
    check(status, "mapping pinned memory");
    pinned_.emplace_back(std::move(memory), mapped);
    return {static_cast<char*>(mapped), static_cast<size_t>(bytes)};
  }

  cl_int build(cl_program program) {
    return api().BuildProgram(program, 1, &device_, build_options_.c_str(), nullptr, nullptr);
  }

  /// Queues a command that gives an event, and sends it on its way. A read has `target`.
  template <class Enqueue>
  EventPtr send(std::string_view doing, std::span<char> target, const Enqueue& enqueue) {
    health_->check();
    cl_event event = nullptr;
    const uint64_t number =
        health_->reads.add(target, [&](char* place) { check(enqueue(place, &event), doing); });
    EventPtr done = std::make_shared<Event>(event, health_, number);
    flush();
    return done;
  }

  backend::DeviceInfo info_;
  std::shared_ptr<Health> health_;
  cl_device_id device_;
  std::string build_options_;
  Handle<cl_context> context_;
  std::shared_mutex queue_mutex_;
  Handle<cl_command_queue> queue_;
  bool takes_times_ = false;
  std::vector<std::pair<Handle<cl_mem>, void*>> pinned_;
};

}  // namespace

std::unique_ptr<backend::Context> OpenCL::open(const backend::DeviceInfo& device) const {
  return std::make_unique<Context>(device);
}

}  // namespace anygpu::opencl
