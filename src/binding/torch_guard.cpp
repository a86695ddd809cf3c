#include "binding/torch_guard.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>

#include "binding/lazy_bridge.hpp"
#include "binding/lazy_signals.hpp"

namespace {

// These are laid out as c10::Device and c10::Stream are.
struct Device {
  int8_t type = 20;  ///< PrivateUse1.
  int8_t index = 0;
};
struct Stream {
  Device device;
  int64_t id = 0;
};

/// Any error of the work is left for the next read.
void wait_for_the_device() {
  {
    const nanobind::gil_scoped_acquire lock;
    if (!unless_interrupted(anygpu::bridge::flush)) return;
  }
  anygpu::bridge::finish();
}

using Clock = std::chrono::steady_clock;

/// One device with one stream. The methods run on PyTorch's object, so there can be no members.
class Guard {
 public:
  /// PyTorch's names for the methods, in order.
  static constexpr std::array<std::string_view, 14> kNames{"type",
                                                           "exchangeDevice",
                                                           "getDevice",
                                                           "getStream",
                                                           "getDefaultStream",
                                                           "getStreamFromGlobalPool",
                                                           "getNewStream",
                                                           "exchangeStream",
                                                           "deviceCount",
                                                           "record",
                                                           "destroyEvent",
                                                           "elapsedTime",
                                                           "synchronizeEvent",
                                                           "synchronizeStream"};

  virtual int8_t type() const { return Device().type; }
  virtual Device exchange_device(Device /*next*/) const { return {}; }
  virtual Device device() const { return {}; }
  virtual Stream stream(Device /*device*/) const { return {}; }
  virtual Stream default_stream(Device /*device*/) const { return {}; }
  virtual Stream pooled_stream(Device /*device*/, bool /*is_urgent*/) const { return {}; }
  virtual Stream new_stream(Device /*device*/, int /*priority*/) const { return {}; }
  virtual Stream exchange_stream(Stream /*next*/) const { return {}; }

  /// Autograd starts a thread for each device, and from then on refuses to work in a forked child.
  /// A program that keeps to the CPU is spared that.
  virtual int8_t device_count() const { return anygpu::bridge::is_recorder_started() ? 1 : 0; }

  /// An event is the host's time at which the device was through.
  virtual void record(Clock::time_point** event, const Stream& /*stream*/, int8_t /*device*/,
                      uint8_t flags) const {
    constexpr uint8_t is_timed = 1;
    if ((flags & is_timed) == 0) return;
    wait_for_the_device();
    delete *event;
    *event = new Clock::time_point(Clock::now());
  }
  virtual void destroy_event(const Clock::time_point* event, int8_t /*device*/) const {
    delete event;
  }
  virtual double milliseconds(const Clock::time_point* start, const Clock::time_point* end,
                              int8_t /*device*/) const {
    return std::chrono::duration<double, std::milli>(*end - *start).count();
  }
  virtual void synchronize_event(const Clock::time_point* event) const {
    if (event == nullptr) wait_for_the_device();
  }
  virtual void synchronize_stream(const Stream& /*stream*/) const { wait_for_the_device(); }

  Guard() = default;
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  virtual ~Guard() = default;
};

void* const* table_of(const void* object) { return *static_cast<void* const* const*>(object); }

}  // namespace

void make_guard_native(uintptr_t guard, const std::vector<std::string>& methods) {
  // Before the methods, a table says what type its object has.
  constexpr size_t header = 2;
  constexpr size_t most_methods = 64;
  static std::array<void*, header + most_methods> table;
  static const Guard ours;
  void* const object = std::bit_cast<void*>(guard);
  std::copy_n(table_of(object) - header, table.size(), table.begin());
  for (size_t i = 0; i < methods.size(); ++i) {
    const auto found = std::ranges::find(Guard::kNames, methods[i]) - Guard::kNames.begin();
    if (found < std::ssize(Guard::kNames)) table.at(header + i) = table_of(&ours)[found];
  }
  *static_cast<void***>(object) = &table[header];
}
