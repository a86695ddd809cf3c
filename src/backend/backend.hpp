#pragma once

// What the runtime asks of a driver's interface. Each folder beside this file is one back end.

#include <memory>
#include <optional>
#include <span>

#include "kernel/generate.hpp"
#include "target/device_profile.hpp"

namespace anygpu::backend {

class Backend;

/// How several programs are best built at once.
enum class Building : uint8_t { Alone, InThreads, InProcesses };

struct DeviceInfo {
  DeviceProfile profile;
  std::string platform;
  std::string driver;  ///< With every version that a compiled kernel depends on.
  bool is_gpu = false;
  bool is_integrated = false;
  bool is_thread_safe = false;  ///< Whether its compiler may be called from several threads.
  Building building = Building::Alone;
  int64_t context_bytes = 0;   ///< About how much of its memory a process takes by opening it.
  std::string address;         ///< By which another process finds it.
  int64_t reported_units = 0;  ///< Drivers do not agree on what a compute unit is.
  bool is_registered = true;   ///< Whether the system's loader knows of its driver.
  double preference = 1;       ///< Among the drivers that show one card, the highest wins.

  // For the back end alone.
  const Backend* backend = nullptr;
  void* id = nullptr;
  std::string build_options;
  double nanoseconds_per_tick = 1;

  /// All that a compiled kernel depends on, besides its source.
  std::string identity() const;
};

/// The base of all that a back end hands out.
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;
};

class Memory : public Object {};

/// The completion of a command.
class Event : public Object {
 public:
  virtual bool is_done() const = 0;
  /// Throws if the command failed, or one before it.
  virtual void wait() const = 0;
  /// When a timed launch started and ended, in the device's nanoseconds.
  virtual std::pair<uint64_t, uint64_t> times() const = 0;
};
using EventPtr = std::shared_ptr<const Event>;

/// A kernel that is ready to launch.
class Function : public Object {
 public:
  /// The largest group that the driver allows it.
  virtual int64_t max_items() const = 0;
};

/// Kernels that were built together.
class Module : public Object {
 public:
  virtual std::unique_ptr<Function> function(const std::string& name) const = 0;
  /// Empty if the driver gives none.
  virtual std::string binary() const = 0;
};

/// A kernel in a back end's language. The name ends in a digest of the text, so equal kernels have
/// one name.
struct Source {
  std::string name;
  std::string text;  ///< Any bytes, if the language is binary.
  Origin origin;
};

/// Some bytes of a memory that a command touches.
struct Region {
  const Memory* memory = nullptr;
  int64_t start = 0;
  int64_t bytes = 0;
  bool is_written = false;
};

/// One of a launch's arguments, in the order of parameters_of().
struct Argument {
  const Memory* memory = nullptr;  ///< Null for a number.
  uint64_t bits = 0;
  int64_t bytes = 0;
  Region tensor;  ///< Of an offset: the tensor that starts there.
};

struct Grid {
  int64_t first_group = 0;
  int64_t groups = 0;
  int64_t items = 1;
};

/// An open device. Commands take effect in the order in which they are queued. No call waits for
/// the device, but for `finish` and `take_times`, or where very much is queued.
class Context : public Object {
 public:
  /// Of at least eight bytes. If this succeeds the memory is there, even under a lazy driver.
  virtual std::unique_ptr<Memory> allocate(int64_t bytes) = 0;
  /// Host memory that the device can read at full speed. It lasts as long as the context.
  virtual std::span<char> allocate_pinned(int64_t bytes) = 0;

  virtual std::unique_ptr<Module> build(const std::vector<Source>& kernels) = 0;
  /// Null if the driver does not take the binary.
  virtual std::unique_ptr<Module> load(std::string_view binary) = 0;

  /// One thread at a time may call these two. A launch gives an event only while times are taken.
  virtual EventPtr launch(Function& function, std::span<const Argument> arguments, Grid grid) = 0;
  virtual void take_times(bool is_on) = 0;
  virtual void copy(const Memory& from, int64_t from_offset, const Memory& to, int64_t to_offset,
                    int64_t bytes) = 0;
  virtual EventPtr write(const Memory& to, int64_t offset, std::span<const char> bytes) = 0;
  virtual EventPtr read(const Memory& from, int64_t offset, std::span<char> bytes) = 0;
  /// Completes after all that is queued, and sends that on its way.
  virtual EventPtr fence() = 0;
  virtual void flush() = 0;
  virtual void finish() = 0;
};

class Backend : public Object {
 public:
  virtual std::string_view name() const = 0;
  /// A broken driver is passed over.
  virtual std::vector<DeviceInfo> devices() const = 0;
  virtual std::unique_ptr<Context> open(const DeviceInfo& device) const = 0;

  // These need no driver.
  virtual Source print(const NamedKernel& kernel) const = 0;
  /// The kernels as one program, each under a comment that says where it came from.
  virtual std::string program_text(const std::vector<Source>& kernels) const = 0;
};

/// The first serves where no device is named.
const std::vector<const Backend*>& all();

/// The devices of all back ends, in their order. Once those found so far are enough, the later back
/// ends' drivers are not loaded.
std::vector<DeviceInfo> discover_devices(
    const std::function<bool(const std::vector<DeviceInfo>&)>& are_enough = {});

/// A line that says where a kernel came from, or nothing if that is not known.
std::string comment_on(const Source& kernel);

/// A back end calls this as it loads its drivers.
void note_drivers_loaded();
/// A child has its parent's handles but not the driver's threads, so any call might hang.
bool is_forked_child();
void refuse_forked_child();

}  // namespace anygpu::backend
