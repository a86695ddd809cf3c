#pragma once

#include <optional>
#include <span>

#include "backend/opencl/discovery.hpp"
#include "backend/opencl/event.hpp"

namespace anygpu::opencl {

using Memory = Handle<cl_mem>;

/// Arguments stay set from one launch to the next, so one thread at a time may use it.
class Function {
 public:
  Function(Handle<cl_kernel> kernel, int64_t max_items)
      : kernel_(std::move(kernel)), max_items_(max_items) {}
  void set_argument(int number, const void* value, int64_t bytes) const;

  int64_t max_items() const { return max_items_; }
  cl_kernel get() const { return kernel_.get(); }

 private:
  Handle<cl_kernel> kernel_;
  int64_t max_items_;
};

class Module {
 public:
  Module(Handle<cl_program> program, cl_device_id device)
      : program_(std::move(program)), device_(device) {}
  Function function(const std::string& name) const;
  /// Empty if the driver gives none.
  std::string binary() const;

 private:
  Handle<cl_program> program_;
  cl_device_id device_;
};

/// A device with its one in-order queue. No call here waits for the device, but for `finish`.
class Context {
 public:
  Context(const DeviceInfo& info, bool take_times);

  /// Of at least eight bytes. If this succeeds the memory is there, even under a lazy driver.
  Memory allocate(int64_t bytes) const;
  /// Host memory that the device can read at full speed. It lasts as long as the context.
  std::span<char> allocate_pinned(int64_t bytes);

  Module build(const std::string& source) const;
  /// Nothing if the driver does not take the binary.
  std::optional<Module> load(std::string_view binary) const;

  /// Gives an event only if the queue takes times.
  EventPtr launch(const Function& function, int64_t first_group, int64_t groups,
                  int64_t items) const;
  void copy(const Memory& from, int64_t from_offset, const Memory& to, int64_t to_offset,
            int64_t bytes) const;
  EventPtr write(const Memory& to, int64_t offset, std::span<const char> bytes) const;
  EventPtr read(const Memory& from, int64_t offset, std::span<char> bytes) const;
  /// Completes after all that is queued, and sends that on its way.
  EventPtr mark() const;
  void flush() const;
  void finish() const;

  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

 private:
  /// Queues a command that gives an event, and sends it on its way.
  template <class Enqueue>
  EventPtr send(std::string_view doing, const Enqueue& enqueue) const;

  std::shared_ptr<Health> health_ = std::make_shared<Health>();
  cl_device_id device_;
  std::string build_options_;
  bool take_times_;
  double nanoseconds_per_tick_;
  Handle<cl_context> context_;
  Handle<cl_command_queue> queue_;
  std::vector<std::pair<Memory, void*>> pinned_;
};

}  // namespace anygpu::opencl
