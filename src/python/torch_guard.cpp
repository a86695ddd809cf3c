#include "python/torch_guard.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <new>

#include "python/recorder_bridge.hpp"
#include "python/recorder_signals.hpp"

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

/// Laid out as c10::DataPtr is.
struct Allocation {
  void* data;
  std::unique_ptr<void, void (*)(void*)> owner;
  Device device{.type = 0, .index = -1};
};

/// Pinned memory is the host's ordinary memory, since our uploads pin their own. A mark before each
/// block tells it from other memory. That takes no lock, which a fork could leave held.
class PinnedAllocator {
 public:
  static constexpr std::array<std::string_view, 2> kNames{"allocate", "raw_deleter"};

  virtual Allocation allocate(size_t bytes) const {
    auto* const data = static_cast<std::byte*>(operator new(kOffset + bytes, kAlignment)) + kOffset;
    *mark_of(data) = ~std::bit_cast<uintptr_t>(data);
    return {.data = data, .owner = {data, release}};
  }
  virtual decltype(&std::free) deleter() const { return release; }

  /// At that offset the mark is in the same page as the data, so it can be read.
  static bool owns(void* data) {
    const auto address = std::bit_cast<uintptr_t>(data);
    return address % static_cast<size_t>(kAlignment) == kOffset && *mark_of(data) == ~address;
  }

  PinnedAllocator() = default;
  PinnedAllocator(const PinnedAllocator&) = delete;
  PinnedAllocator& operator=(const PinnedAllocator&) = delete;
  virtual ~PinnedAllocator() = default;

 private:
  static constexpr size_t kOffset = 64;
  static constexpr std::align_val_t kAlignment{2 * kOffset};

  static volatile uintptr_t* mark_of(void* data) { return static_cast<uintptr_t*>(data) - 1; }
  static void release(void* data) noexcept {
    *mark_of(data) = 0;
    operator delete(static_cast<std::byte*>(data) - kOffset, kAlignment);
  }
};

/// A c10::Allocator, which is no more than the address of its methods.
void* const* pinned_allocator = nullptr;

class Hooks {
 public:
  static constexpr std::array<std::string_view, 2> kNames{"getPinnedMemoryAllocator",
                                                          "isPinnedPtr"};

  virtual void* allocator() const { return static_cast<void*>(&pinned_allocator); }
  virtual bool is_pinned(void* data) const { return PinnedAllocator::owns(data); }

  Hooks() = default;
  Hooks(const Hooks&) = delete;
  Hooks& operator=(const Hooks&) = delete;
  virtual ~Hooks() = default;
};

void* const* table_of(const void* object) { return *static_cast<void* const* const*>(object); }

/// Gives PyTorch's object the methods of `Ours`, and leaves it the others.
template <typename Ours>
void replace_methods(uintptr_t address, const std::vector<std::string>& methods) {
  // Before the methods, a table says what type its object has.
  constexpr size_t header = 2;
  constexpr size_t most_methods = 64;
  static std::array<void*, header + most_methods> table;
  static const Ours ours;
  void* const object = std::bit_cast<void*>(address);
  std::copy_n(table_of(object) - header, table.size(), table.begin());
  for (size_t i = 0; i < methods.size(); ++i) {
    const auto found = std::ranges::find(Ours::kNames, methods[i]) - Ours::kNames.begin();
    if (found < std::ssize(Ours::kNames)) table.at(header + i) = table_of(&ours)[found];
  }
  *static_cast<void***>(object) = &table[header];
}

}  // namespace

void make_guard_native(uintptr_t guard, const std::vector<std::string>& methods) {
  replace_methods<Guard>(guard, methods);
}

void give_pinned_allocator(uintptr_t hooks, const std::vector<std::string>& hooks_methods,
                           uintptr_t cpu_allocator,
                           const std::vector<std::string>& allocator_methods) {
  pinned_allocator = table_of(std::bit_cast<void*>(cpu_allocator));
  replace_methods<PinnedAllocator>(std::bit_cast<uintptr_t>(&pinned_allocator), allocator_methods);
  replace_methods<Hooks>(hooks, hooks_methods);
}
